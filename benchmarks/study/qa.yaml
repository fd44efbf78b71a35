# The rows of the paper's claims, with `guarded` and the two bounds, on the stream of `medium`.
base: medium
model.precision: auto
eval: {every: 5, interim_size: 200}
cluster.threads: 1
checkpoint.every: 0
compare:
  seeds: 5
  keep_models: false
  strategies:
    [frozen, finetune, l2, er, er+ip_reg, er+ip_optim, mir, mir+ip_reg+l2, guarded, offline,
     finetune@paper, l2@paper, er@paper, mir@paper, er+ip_reg@paper, er+ip_optim@paper, mir+ip_reg+l2@paper]
  settings:
    # As in the paper: one rate for all, one draw an episode, and both weights at 1, which for ip_reg is lam × lr.
    "@paper": {update.lr: 1e-4, params: {er: {fresh: false}, l2: {lam: 1}, ip_reg: {lam: 10000}}}
