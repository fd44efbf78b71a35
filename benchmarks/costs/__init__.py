"""What updates, runs and sweeps cost in time and memory."""
