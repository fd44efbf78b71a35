"""The tasks: each says how its data is read, and how its model is trained and asked."""
