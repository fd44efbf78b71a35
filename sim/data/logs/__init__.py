"""Users' logs: reading them as they are, and splitting them by time."""
