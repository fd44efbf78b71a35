"""The simulator and server actors, and the team that they form with the trainer ranks."""
