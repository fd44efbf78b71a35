# The rows of the paper's claims, with `guarded` and the two bounds, on the stream of `medium`.
base: medium
model.precision: auto
cluster.threads: 1
checkpoint.every: 0
compare:
  seeds: 3
  keep_models: false
  strategies: [frozen, finetune, l2, er, er+ip_reg, er+ip_optim, mir, mir+ip_reg+l2, guarded, offline]
