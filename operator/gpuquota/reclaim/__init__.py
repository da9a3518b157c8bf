"""Taking GPUs back: the rules, the notice, and how each kind is stopped. Pure."""
