"""Repeat a task of the study: python -m benchmarks.study --help"""

from argparse import ArgumentParser

from benchmarks.study import runs, saved, tuning
from sim.config.layers import read_overrides
from sim.workflows.compare.plan import plan_comparison

parser = ArgumentParser(description="Repeat a task of docs/study.md, and save its results in docs/study.")
parser.add_argument("task", choices=saved.TASKS)
parser.add_argument("settings", nargs="*", help="KEY=VALUE for every run, such as data.dir=DATA")
parser.add_argument(
    "--tune", action="store_true", help="repeat the sweeps, and not the runs on the test sets"
)
parser.add_argument("--strategies", help="only these rows, as A,B,...")
parser.add_argument("--seeds", help="only these seeds, as 0,2,...")
parser.add_argument("--missing", action="store_true", help="only what docs/study does not hold yet")
arguments = parser.parse_intermixed_args()
task, settings = arguments.task, read_overrides(arguments.settings)
chosen = arguments.strategies and arguments.strategies.split(",")

if arguments.tune:
    if saved.TASKS[task] != task:
        parser.error(f"{task} has no search of its own. It takes the winners of {saved.TASKS[task]}.")
    done = set(saved.read(task, "trials")["strategy"]) if arguments.missing else set()
    tuning.tune(
        task, [row for row in chosen or tuning.search_of(task)["spaces"] if row not in done], settings
    )
else:
    plan = plan_comparison(saved.CONFIGS / f"{task}.yaml", settings, chosen, None)
    for seed in map(int, arguments.seeds.split(",")) if arguments.seeds else plan.seeds:
        earlier = saved.read(task, "runs")
        done = set(earlier[earlier["seed"] == seed]["strategy"]) if arguments.missing else set()
        if left := [row.label for row in plan.rows if row.label not in done]:
            runs.run(task, left, seed, settings)
