"""What a leader keeps up to date, a file each."""
