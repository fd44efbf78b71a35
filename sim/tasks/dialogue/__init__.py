"""Dialogue, as in the paper on EWC for GPT-2."""
