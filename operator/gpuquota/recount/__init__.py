"""Freeing GPUs safely: the operator's own count of what a quota is charged for."""
