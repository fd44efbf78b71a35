"""Reading data files, and splitting their samples into pools."""
