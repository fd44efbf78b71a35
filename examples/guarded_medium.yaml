# `guarded` on the test sets, beside replay at the rate that validation chose. See docs/guarded.md.
base: medium
fast: true
update.lr: 3e-4
cluster.threads: 1
compare:
  strategies: [guarded]
  keep_models: true
  settings:
    er: {update.lr: 1e-4}
