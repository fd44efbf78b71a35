"""Sweeps: a search space, Ray Tune trials that each run a whole simulation, and choosing the best."""
