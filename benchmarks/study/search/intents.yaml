# Nine trials for each row of ../intents.yaml, on 40 episodes of the validation stream.
settings:
  stream: {episodes: 40, alpha: 0.8}
  eval.every: 40
  # The validation pool has only 67 queries to decline, and their noise would decide.
  sweep.weights.ekg: 0.25
spaces:
  finetune: &rates
    update.lr: [1.5e-5, 5.0e-5, 1.5e-4]
    update.head_lr: [7.0e-4, 2.0e-3, 6.0e-3]
  er: *rates
  mir: *rates
  agem: *rates
  er+ip_optim: *rates
  mir+ip_optim: *rates
  offline: *rates
  er@all: {<<: *rates, params.er.successes: true, update.epochs: 1}
  # A strategy with a weight of its own moves both rates together.
  l2: &l2
    update: &together [{lr: 1.5e-5, head_lr: 7.0e-4}, {lr: 5.0e-5, head_lr: 2.0e-3}, {lr: 1.5e-4, head_lr: 6.0e-3}]
    params.l2.lam: [0.1, 1, 10]
  er+l2: *l2
  mir+l2: *l2
  er+ip_reg: &ip_reg {update: *together, params.ip_reg.lam: [200, 2000, 20000]}
  mir+ip_reg: *ip_reg
  mir+ip_reg+l2:
    update: *together
    params: [{ip_reg: {lam: 200}, l2: {lam: 0.01}}, {ip_reg: {lam: 2000}, l2: {lam: 0.1}}, {ip_reg: {lam: 20000}, l2: {lam: 1}}]
  ewc: {update: *together, params.ewc.coefficient: [1.0e+3, 1.0e+5, 1.0e+7]}
  lwf: {update: *together, params.lwf.lam: [0.1, 1, 10]}
  merge: {update: *together, params.merge.share: [0.25, 0.5, 0.75]}
  derpp: {update: *together, params.derpp.alpha: [0.01, 0.1, 1]}
  guarded: {params.guarded.shrinkage: [0.01, 0.03, 0.1, 0.2, 0.4, 0.75, 1.5, 3, 6]}
  memory: {params.memory.least_similarity: [0.4, 0.65, 0.9], params.memory.rare_words: [0, 0.2, 0.4]}
  grace: {params.grace.radius: [1, 4, 16], params.grace.depth: [0.6, 0.8, 1]}
