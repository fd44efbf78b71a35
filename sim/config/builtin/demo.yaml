# Generated data and a tiny T5 that is trained on the spot. It needs no download.
model:
  name: demo
  max_input_tokens: 64
  max_answer_tokens: 4
data:
  corpus: generated
  pool_size: 1500
stream:
  episodes: 24
  size: 32
  alpha: 0.75
update:
  lr: 1.0e-3
  epochs: 6
  batch_size: 8
eval:
  size: 200
  every: 4
