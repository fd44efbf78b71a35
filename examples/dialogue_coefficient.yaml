# Choosing EWC's coefficient on validation data: evolvesim compare --config examples/dialogue_coefficient.yaml
base: dialogue
eval: {pool: validation, size: 100, every: 2}
compare:
  strategies: [finetune, ewc@1e5, ewc@1e6, ewc@1e7]
  seeds: 1
  settings:
    "@1e5": {params.ewc.coefficient: 1.0e+5}
    "@1e6": {params.ewc.coefficient: 1.0e+6}
    "@1e7": {params.ewc.coefficient: 1.0e+7}
