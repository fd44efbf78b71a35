# Generated data and a tiny T5 that is trained on the spot. It needs no download.
model:
  name: demo
  max_input_tokens: 64
  max_answer_tokens: 4
data:
  corpus: generated
  pool_size: 1500
stream:
  episodes: 12
  size: 32
  alpha: 0.5
update:
  lr: 1.0e-3
  epochs: 6
  batch_size: 8
eval:
  size: 200
  every: 4
params:
  # Chosen on validation data, so that replay stays within 3 points of ukr on most streams.
  er: {fresh: true, replay_size: 48, buffer_size: 2048, upstream_share: 0.7}
  ewc: {coefficient: 1.0e+7}
  memory: {encoder: null}
pretrain:
  lr: 2.0e-3
  epochs: 6
  checkpoint_every: 100
compare:
  # Table 1 of the paper. A tag is the inner-product weight: λη for ip_reg, so lam = weight ÷ update.lr.
  strategies:
    [frozen, finetune, l2, er, er+l2, mir, mir+l2,
     er+ip_reg@1, er+ip_reg@10, er+ip_reg@100, er+ip_optim@1, er+ip_optim@10, er+ip_optim@100,
     mir+ip_reg@1, mir+ip_reg+l2@1, mir+ip_optim@1, offline]
  settings:
    "@1": {params.ip_reg.lam: 1000, params.ip_optim.weight: 1}
    "@10": {params.ip_reg.lam: 10000, params.ip_optim.weight: 10}
    "@100": {params.ip_reg.lam: 100000, params.ip_optim.weight: 100}
