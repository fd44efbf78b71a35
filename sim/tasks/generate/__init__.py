"""Free text from a prompt or a chat."""
