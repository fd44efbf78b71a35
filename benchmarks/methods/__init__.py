"""Measurements of single strategies and scorers."""
