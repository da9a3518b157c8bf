"""A bound on GPU-hours: what is left, and when the budget closes and opens."""
