"""`evolvesim fisher`: estimating f_0's Fisher, its file, and what it says about the layers."""
