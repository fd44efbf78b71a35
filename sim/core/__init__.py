"""The few types and helpers that every layer shares."""
