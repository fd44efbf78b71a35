# The results page's comparison: as `small`, with shorter prompts and larger test sets. See docs/study.md.
base: small
fast: true
model.max_input_tokens: 128
stream: {episodes: 8, size: 16, alpha: 0.3, gamma: 0.6}
update: {lr: 3.0e-4, epochs: 4}
eval: {size: 200, every: 8}
cluster.threads: 1
checkpoint.every: 0
params:
  # One draw an episode, as in the paper, so that `er` and `mir` differ only in what they draw.
  er: {replay_size: 8, fresh: false}
  mir: {replay_size: 8, candidates: 32}
  guarded: {calibration_size: 300}
