# Choosing EWC's coefficient on validation data: evolvesim compare --config examples/dialogue_coefficient.yaml
base: dialogue
eval: {pool: validation, every: 2}
compare:
  strategies: [finetune, ewc@1e3, ewc@1e4, ewc@1e5, ewc@1e6]
  seeds: 1
  settings:
    "@1e3": {params.ewc.coefficient: 1.0e+3}
    "@1e4": {params.ewc.coefficient: 1.0e+4}
    "@1e5": {params.ewc.coefficient: 1.0e+5}
    "@1e6": {params.ewc.coefficient: 1.0e+6}
