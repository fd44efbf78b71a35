"""Compare three strategies on a short stream, and look into one run."""

import sim

comparison = sim.compare(settings={"stream.episodes": 8}, strategies=["frozen", "finetune", "er"], seeds=2)
print(comparison.table[["strategy", "ukr", "ukr_ci", "ekg", "far"]])
print(comparison.differences.query("metric == 'ukr'"))

run = sim.load(comparison.runs["finetune"][0].path)
forgotten = run.held_out.query("initial_correct and not correct")
print(forgotten[["question", "initial_prediction", "prediction"]].head())
