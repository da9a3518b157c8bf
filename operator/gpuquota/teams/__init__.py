"""Pure: who gets what of a team's budget, and how it moves safely."""
