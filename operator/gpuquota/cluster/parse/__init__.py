"""Records, from raw objects."""
