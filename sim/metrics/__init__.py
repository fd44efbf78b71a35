"""Metrics, which sum up an evaluation."""
