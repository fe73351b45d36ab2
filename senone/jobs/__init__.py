"""What a user launches and reads."""
