# Every strategy and the paper's combinations, on the stream of `intents`.
base: intents
model.precision: auto
eval: {every: 20, frontier: false}
cluster.threads: 1
checkpoint.every: 0
compare:
  seeds: 5
  keep_models: false
  strategies:
    [frozen, finetune, l2, ewc, lwf, merge, agem, derpp, er, er@all, er+l2, er+ip_reg, er+ip_optim,
     mir, mir+l2, mir+ip_reg, mir+ip_reg+l2, mir+ip_optim, memory, grace, guarded, offline]
