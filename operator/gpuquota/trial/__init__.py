"""What a policy that only warns would have refused."""
