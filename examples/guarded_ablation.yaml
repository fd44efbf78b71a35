# Each part of `guarded` left out in turn, beside replay, on validation data. See docs/guarded.md.
base: small
fast: true
stream: {episodes: 6, size: 24, alpha: 0.2, gamma: 0.7}
eval: {pool: validation, size: 120, every: 6}
params.guarded.calibration_size: 300
checkpoint.every: 0
cluster.threads: 1
compare:
  strategies: [guarded, guarded@no-probe, guarded@inexact, guarded@no-replay, guarded@heads-only, er, er+ip_reg]
  baseline: guarded
  keep_models: true
  settings:
    "@no-probe": {params.guarded.probe: null}
    "@inexact": {params.guarded.exact: false}
    "@no-replay": {params.guarded.replay_size: 0}
    "@heads-only": {params.guarded.route_above: 9, update.epochs: 1}
    "@1e-4": {update.lr: 1e-4}
    "@3e-5": {update.lr: 3e-5}
