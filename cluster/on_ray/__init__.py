"""Reaching Ray, and placing and calling actors on it."""
