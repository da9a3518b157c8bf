"""The budget's rules in CEL, the admission policies that hold them, and their verification."""
