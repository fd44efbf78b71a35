# distilgpt2 learns PERSONA-CHAT and is watched for forgetting web text, sized for two CPU cores.
task: dialogue
strategy: ewc
model:
  name: distilbert/distilgpt2
  max_input_tokens: 128
  max_answer_tokens: 32
  dropout: 0.0
data:
  corpus: hub
  pool_size: 2000
dialogue:
  history: 3
  distractors: 1
  test_distractors: 4
stream:
  episodes: 2
  size: 256
update:
  lr: 1.0e-4
  schedule: cosine
  epochs: 1
  batch_size: 8
eval:
  size: 80
  every: 1
cluster:
  serve_tokens: 1024
params:
  ewc: {coefficient: 1.0e+6, fisher_size: 64}
  er: {replay_size: 32, upstream_share: 1.0, fresh: true}
compare:
  strategies: [finetune, ewc]
