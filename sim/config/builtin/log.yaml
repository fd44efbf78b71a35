# What `--log FILE` starts from. The task, the model's limits, stream.size and update.epochs are inferred from the log.
# The learning rates are common ones, and are not tuned: `evolvesim sweep --log FILE` tunes them.
strategy: er
model:
  dropout: 0.0
data:
  pool_size: 512
stream:
  first_part: 0.2
  last_part: 0.2
update:
  lr: 5.0e-5
eval:
  size: 400
  every: 4
  interim_size: 32
  frontier: false
# Small passes, and one run at a time, to save memory.
cluster:
  pass_tokens: 1024
  serve_tokens: 4096
params:
  er: {replay_size: 16, fresh: true}
by_strategy:
  retrain: {trigger: growth, update.epochs: 3, update.until_fixed: false}
compare:
  strategies: [frozen, memory, few_shot, finetune, er, finetune@lora, er@lora, retrain@lora]
  baseline: frozen
  seeds: 1
  at_once: 1
  keep_models: false
  settings:
    "@lora": {model.lora.rank: 8, update.lr: 5.0e-4}
