# Four trials for each row of ../qa.yaml, on 10 episodes of the validation stream.
settings:
  stream.episodes: 10
  eval: {size: 200, every: 10, frontier: false}
  # Errors fixed count, or a model that never changes would win. A lost answer counts twice as much.
  sweep.weights.efr_mean: 0.5
spaces:
  finetune: &rates
    update.lr: [3.0e-5, 1.0e-4, 3.0e-4, 1.0e-3]
  er: *rates
  er+ip_optim: *rates
  mir: *rates
  guarded: *rates
  offline: *rates
  l2: {update.lr: &two [1.0e-4, 3.0e-4], params.l2.lam: [0.1, 1]}
  er+ip_reg: {update.lr: *two, params.ip_reg.lam: [300, 3000]}
  mir+ip_reg+l2:
    update.lr: *two
    params: [{ip_reg: {lam: 300}, l2: {lam: 0.1}}, {ip_reg: {lam: 3000}, l2: {lam: 1}}]
