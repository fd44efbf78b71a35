"""Saved results: opening them, deciding from them, and putting that into words."""
