"""From dataset files to pools, and from pools to a stream."""
