"""Running: what runs share, the loop of one run, and a run from start to end."""
