"""Limits for each user of a hub, whom a pod label names."""
