"""Question answering on a context, where a model may also abstain."""
