"""The live server: its throughput, and what it learns from wrong feedback."""
