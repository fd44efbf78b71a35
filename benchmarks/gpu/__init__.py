"""The GPU's path, against plain torch."""
