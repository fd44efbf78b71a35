# Three runs for each row of the study but its two bounds, on validation data. The highest mean efr + ukr wins.
# A row with a penalty searches its weight, at `study`'s learning rate.
base: study
eval: {pool: validation, size: 120, frontier: false}
compare:
  seeds: 1
  baseline: er@3e-4
  strategies:
    [finetune@1e-4, finetune@3e-4, finetune@1e-3, l2@0.01, l2@0.1, l2@1, ewc@100, ewc@1000, ewc@10000,
     er@1e-4, er@3e-4, er@1e-3, mir@1e-4, mir@3e-4, mir@1e-3, er+ip_reg@10, er+ip_reg@100, er+ip_reg@1000,
     er+ip_optim@1e-4, er+ip_optim@3e-4, er+ip_optim@1e-3,
     mir+ip_reg+l2@weak, mir+ip_reg+l2@middle, mir+ip_reg+l2@strong,
     guarded@1e-4, guarded@3e-4, guarded@1e-3]
  settings:
    "@1e-4": {update.lr: 1e-4}
    "@3e-4": {update.lr: 3e-4}
    "@1e-3": {update.lr: 1e-3}
    l2@0.01: {params.l2.lam: 0.01}
    l2@0.1: {params.l2.lam: 0.1}
    l2@1: {params.l2.lam: 1}
    ewc@100: {params.ewc.coefficient: 100}
    ewc@1000: {params.ewc.coefficient: 1000}
    ewc@10000: {params.ewc.coefficient: 10000}
    er+ip_reg@10: {params.ip_reg.lam: 10}
    er+ip_reg@100: {params.ip_reg.lam: 100}
    er+ip_reg@1000: {params.ip_reg.lam: 1000}
    "@weak": {params.ip_reg.lam: 10, params.l2.lam: 0.01}
    "@middle": {params.ip_reg.lam: 100, params.l2.lam: 0.1}
    "@strong": {params.ip_reg.lam: 1000, params.l2.lam: 1}
