# `guarded` beside replay on the test sets, each at the rate that validation chose. See docs/guarded.md.
base: medium
fast: true
cluster.threads: 1
compare:
  strategies: [guarded, er]
  keep_models: true
