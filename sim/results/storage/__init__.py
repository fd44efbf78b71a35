"""The files of results: their names, their typed contents, and the reading of older formats."""
