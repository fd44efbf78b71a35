"""Turning a config's names into checked classes and options."""
