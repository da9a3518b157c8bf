"""What a long-running service needs from a budget: kept places, surge, and waking after a refusal."""
