"""The built-in search spaces: a module with a `SPACE` for each name that `--space` takes."""
