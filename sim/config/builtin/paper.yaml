# The recipe of the CME paper, for GPUs. Make f_0 with `evolvesim pretrain`, and give it as model.name.
model:
  name: facebook/bart-base
  max_input_tokens: 888
  max_answer_tokens: 50
  beams: 3
data:
  corpus: hub
stream:
  episodes: 100
  size: 64
  alpha: 0.9
  gamma: 0.5
update:
  lr: 2.0e-5
  epochs: 20
  batch_size: 8
  weight_decay: 0.01
  clip: 0.1
  reduction: sum
  label_smoothing: 0.1
eval:
  size: 512
  every: 10
  min_ukr: 50
cluster:
  pass_tokens: 8192
  serve_tokens: 32768
pretrain:
  base: facebook/bart-base
  lr: 5.0e-5
  epochs: 30
  batch_size: 64
params:
  l2: {lam: 1}
  er: {replay_size: 32, buffer_size: 16384}
  mir: {replay_size: 32, candidates: 256, buffer_size: 16384}
  ip_reg: {lam: 50000}
  offline: {upstream_size: 6400}
compare:
  # Table 1 of the paper. A tag is the inner-product weight: λη for ip_reg, so lam = weight ÷ update.lr.
  strategies:
    [frozen, finetune, l2, er, er+l2, mir, mir+l2,
     er+ip_reg@1, er+ip_reg@10, er+ip_reg@100, er+ip_optim@1, er+ip_optim@10, er+ip_optim@100,
     mir+ip_reg@1, mir+ip_reg+l2@1, mir+ip_optim@1, offline]
  seeds: 5
  settings:
    "@1": {params.ip_reg.lam: 50000, params.ip_optim.weight: 1}
    "@10": {params.ip_reg.lam: 500000, params.ip_optim.weight: 10}
    "@100": {params.ip_reg.lam: 5000000, params.ip_optim.weight: 100}
