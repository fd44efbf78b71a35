"""Running simulations: `base` says which, `worker` runs each, and `in_process` and `on_tune` execute them."""
