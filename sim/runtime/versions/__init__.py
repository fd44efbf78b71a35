"""A model's versions: answering with one, storing it, exporting it and starting from it."""
