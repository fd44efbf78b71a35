"""Results in words and tables, for the terminal, the report and a model's card. Start at `writer.py`."""
