"""What a run needs before it starts: its data, its first model, and an estimate of its memory."""
