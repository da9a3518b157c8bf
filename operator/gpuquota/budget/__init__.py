"""Pure: the one owner of "does this fit?"."""
