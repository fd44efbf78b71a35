# The setting of the paper on EWC for GPT-2, for GPUs. docs/dialogue.md says what that paper leaves open.
task: dialogue
strategy: ewc
model:
  name: openai-community/gpt2-medium
  max_input_tokens: 512
  max_answer_tokens: 64
data:
  corpus: hub
  pool_size: 1000000
dialogue:
  history: 5
  distractors: 1
  test_distractors: 19
stream:
  episodes: 10
  size: 1000000
update:
  lr: 6.25e-6
  schedule: cosine
  epochs: 1
  batch_size: 32
eval:
  size: 8000
  every: 1
cluster:
  pass_tokens: 8192
  serve_tokens: 8192
params:
  ewc: {coefficient: 1.0e+6, fisher_size: 16384}
compare:
  strategies: [finetune, ewc]
  seeds: 1
