"""Whether and how to update, as a value. `rule.py` decides, and the other files measure its candidates."""
