"""Streams, which say what is asked when, and what feedback comes back."""
