"""evolvesim against a plain loop, Avalanche and other baselines. docs/speed.md has the method."""
