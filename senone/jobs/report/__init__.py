"""Pages and event files that show how a training went."""
