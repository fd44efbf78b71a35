"""Users' logs: reading them as they are, and parting them by time."""
