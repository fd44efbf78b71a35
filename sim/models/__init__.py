"""Loading, adapting, running and saving transformers models, whatever the task."""
