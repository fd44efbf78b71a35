"""Setting up and watching the process that computes: its threads, memory and imports."""
