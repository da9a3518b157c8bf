"""Grants, and the limits that are to come."""
