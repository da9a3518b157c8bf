"""What `-f` reads."""
