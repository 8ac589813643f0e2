"""Held-out quality of the tuned decisions, against the peers."""
