"""Ray and DeepSpeed: where training runs. Nothing here is public."""
