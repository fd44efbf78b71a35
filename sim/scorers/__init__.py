"""Scorers, which compare a prediction with the right answers."""
