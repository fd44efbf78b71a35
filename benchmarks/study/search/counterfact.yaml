# Four trials for each row of ../counterfact.yaml, on 8 episodes of CounterFact's validation facts.
settings:
  stream.episodes: 8
  eval: {size: 200, every: 8}
  # Errors fixed count, or a model that never changes would win. The two kinds of other answers count as one.
  sweep.weights: {efr_mean: 1, unchanged: 0.5, related: 0.5}
spaces:
  finetune: &rates
    update.lr: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3]
  er: *rates
  guarded: *rates
  grace: {params.grace.radius: [1, 10, 100, 1000]}
  memory: {params.memory.rare_words: [0, 0.5], params.memory.budget: [0.6, 1.8]}
