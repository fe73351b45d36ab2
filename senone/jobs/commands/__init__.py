"""One module a sub-command. Each has a `Config` and a `main` that takes it."""
