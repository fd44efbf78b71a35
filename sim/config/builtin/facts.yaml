# flan-t5-small meets 1,000 corrections from QAEdit. Give CounterFact, DyKnow or your own as data.facts=FILE.
# Its settings won benchmarks/study/search/counterfact.yaml, for each strategy there.
task: facts
strategy: memory
model:
  name: google/flan-t5-small
  prompt: "Answer in a few words: {input}"
  max_input_tokens: 128
  max_answer_tokens: 24
  dropout: 0.0
  train_embeddings: false
data:
  corpus: hub
  pool_size: 1000
stream:
  episodes: 25
  size: 50
update:
  lr: 1.0e-3
  epochs: 5
  batch_size: 16
params:
  er: {buffer_size: 2048, fresh: true}
  grace: {lr: 200}
eval:
  size: 1000
  every: 10
  interim_size: 100
  frontier: false
compare:
  strategies: [finetune, er, grace, memory, guarded]
  seeds: 1
