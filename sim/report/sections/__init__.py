"""The sections of the report on runs, one to a file. A new file here is a new section: see `section.py`."""
