"""Reading data files, and dealing their samples to pools."""
