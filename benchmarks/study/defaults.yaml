# The study's winners against the parts' own defaults, on `small` and validation data. The higher mean efr + ukr wins.
base: small
eval: {pool: validation, size: 120, every: 8, frontier: false}
cluster.threads: 1
checkpoint.every: 0
compare:
  seeds: 1
  strategies: [er+ip_reg@10, er+ip_reg@100, ewc@100, ewc@1000]
  settings:
    er+ip_reg@10: {params.ip_reg.lam: 10}
    er+ip_reg@100: {params.ip_reg.lam: 100}
    ewc@100: {params.ewc.coefficient: 100}
    ewc@1000: {params.ewc.coefficient: 1000}
