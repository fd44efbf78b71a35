# Candidates for `small`'s defaults, on validation data. A tag is the learning rate and the epochs.
# Of the rows that lose at most 3 points of ukr on average, the one with the highest mean efr wins.
base: small
eval: {pool: validation, size: 200, every: 8, frontier: false}
cluster.threads: 1
checkpoint.every: 0
compare:
  keep_models: false
  baseline: er@3e-4x4
  strategies:
    [er@3e-4x4, er@1e-4x4, er@1e-4x8, er@5e-5x8, er@2e-4x4-more, er@1e-4x4-more, er@1e-4x8-more, er@5e-5x8-more,
     er+l2@3e-4x4-more, guarded@3e-4x4, guarded@1e-4x4]
  settings:
    "@3e-4x4": {update: {lr: 3e-4, epochs: 4}, params.er: {replay_size: 12, upstream_share: 0.5}}
    "@1e-4x4": {update: {lr: 1e-4, epochs: 4}, params.er: {replay_size: 12, upstream_share: 0.5}}
    "@1e-4x8": {update: {lr: 1e-4, epochs: 8}, params.er: {replay_size: 12, upstream_share: 0.5}}
    "@5e-5x8": {update: {lr: 5e-5, epochs: 8}, params.er: {replay_size: 12, upstream_share: 0.5}}
    "@3e-4x4-more": {update: {lr: 3e-4, epochs: 4}, params.er: {replay_size: 16, upstream_share: 0.75}}
    "@2e-4x4-more": {update: {lr: 2e-4, epochs: 4}, params.er: {replay_size: 16, upstream_share: 0.75}}
    "@1e-4x4-more": {update: {lr: 1e-4, epochs: 4}, params.er: {replay_size: 16, upstream_share: 0.75}}
    "@1e-4x8-more": {update: {lr: 1e-4, epochs: 8}, params.er: {replay_size: 16, upstream_share: 0.75}}
    "@5e-5x8-more": {update: {lr: 5e-5, epochs: 8}, params.er: {replay_size: 16, upstream_share: 0.75}}
