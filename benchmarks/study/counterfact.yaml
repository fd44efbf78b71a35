# The rows of qaedit.yaml, on 1,000 of CounterFact's edits.
base: qaedit.yaml
data.facts: counterfact/counterfact-edit.json.gz  # `make study-counterfact` puts DATA before it.
