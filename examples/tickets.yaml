# The classifier of examples/my_task.py, on invented tickets. See docs/extending.md.
task: examples/my_task.py:Tickets
scorer: examples/my_task.py:SameTeam
metrics: [examples/my_task.py:Regressions]
tickets:
  labels: [billing/refund, billing/invoice, account/login, account/delete, shipping/late, shipping/address]
model: {name: sentence-transformers/all-MiniLM-L6-v2, max_input_tokens: 32}
data: {upstream: examples/tickets_known.csv, ood: examples/tickets_new.csv}
pretrain: {lr: 3.0e-4, epochs: 3, batch_size: 16}
stream: {episodes: 5, size: 16, alpha: 0.5}
update: {lr: 3.0e-4}
eval: {size: 50}
