"""What the commands do. Each workflow composes runs."""
