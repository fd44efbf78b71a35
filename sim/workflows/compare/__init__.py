"""Strategies × seeds on identical streams: planning the runs, carrying them out, and the tables."""
