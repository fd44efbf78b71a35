"""The `evolvesim` command."""
