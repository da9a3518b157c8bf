"""Working beside Kueue: what its queues would admit, and queues that mirror the policies. Pure."""
