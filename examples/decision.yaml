# Two strategies and two triggers on a log. docs/deciding.md goes through it.
base: demo
stream: {log: examples/queries.csv, size: 32}
feedback: {share: 0.7, delay: 1}
update: {lag: 1}
gate: {budget: 10}
compare:
  strategies: [finetune@often, finetune@batched, er@often, er@batched]
  baseline: er@often
  settings:
    "@often": {trigger: every}
    "@batched": {trigger: errors, params.errors.count: 40}
