"""What is particular to a kind of model and data: prompt, loss, decoding and scoring."""
