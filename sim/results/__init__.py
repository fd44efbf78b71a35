"""The run directory: claiming it, writing it and reading it back."""
