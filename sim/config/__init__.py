"""The settings of a run: what there is to set, and how files and overrides combine."""
