"""A run as the coordinator sees it: recipe, plan, schedule and commits. No torch here."""
