"""Whether and how to update, in words that the terminal, the report and a model's card share."""
