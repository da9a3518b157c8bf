"""Which GPU models a namespace may have, and a cap for each."""
