"""The course of a sweep: what is shared, then the trials, then one run on the test sets."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ray.tune import Callback

from cluster.placement import fit
from sim.config.schema import GENERATED
from sim.errors import InputError, RunError
from sim.report.page import SYNTHETIC
from sim.results.changes import changed_inputs
from sim.results.directory import move_aside
from sim.results.writer import write_config
from sim.simulation.observer import Observer, Silent
from sim.simulation.resuming import may_go_on
from sim.simulation.session import on_cluster
from sim.simulation.single import run_simulation
from sim.tuning.ledger import BEST_RUN, Ledger
from sim.tuning.mirror import Mirror
from sim.tuning.objective import best
from sim.tuning.plan import SweepPlan
from sim.tuning.publisher import Publisher
from sim.tuning.records import Records
from sim.tuning.shared import Shared
from sim.tuning.tuner import run_trials


def carry_out(
    directory: Path,
    plan: SweepPlan,
    ledger: Ledger,
    mirror: Mirror | None,
    trackers: Sequence[Callback],
    observer: Observer,
) -> None:
    observer.stage("Reading the data")
    shared = Shared(plan, is_new=not ledger.trials)
    shared.setup.report(observer)
    _check_inputs(directory, shared, ledger)
    if ledger.ended:
        observer.note(f"{ledger.ended} of {ledger.planned} trials are already over.")
    with on_cluster(observer, plan.config.cluster.device):
        left, cluster = ledger.planned - ledger.ended, plan.config.cluster
        (whole, _), (demand, at_once) = fit(cluster), fit(cluster, left)
        write_config(directory, plan.config)
        ledger.write(directory)
        if mirror:
            _claim(mirror, directory, observer)
        with closing(Publisher(directory, mirror, observer)) as publisher:
            records = Records(directory, plan, ledger, publisher, observer)
            records.save()
            if left:
                shared.prepare(whole, observer)
                observer.stage("Running trials")
                observer.progress(ledger.ended, ledger.planned, f"Running {at_once} at a time.")
                run_trials(records, shared, demand, at_once, trackers)
            _test_the_best(records, observer)
            observer.stage("Writing the report")


def _check_inputs(directory: Path, shared: Shared, ledger: Ledger) -> None:
    setup = shared.setup
    held_out = setup.pools.held_out
    if ledger.task == "qa" and ledger.rules.min_gain and not (held_out["ekg"] or held_out["okg"]):
        raise InputError(
            "The validation pool has no unanswerable and no OOD questions, so no trial could show that it "
            "learned. Add data.evolving or data.ood, or set sweep.objective=weighted sweep.min_gain=0."
        )
    if ledger.task == "qa" and not held_out["ukr"]:
        raise InputError("The validation pool has no upstream questions, so no trial could show forgetting.")
    each = list(map(setup.fingerprints, shared.recipes))
    fingerprints = each[0] | {key: [own[key] for own in each] for key in ("code", "imports")}
    if ledger.trials and (change := changed_inputs(ledger.fingerprints, fingerprints)):
        raise InputError(f"Cannot resume {directory}: {change}.")
    synthetic = any(source.startswith(GENERATED) for source in setup.pools.fitting)
    ledger.fingerprints, ledger.warnings = fingerprints, [SYNTHETIC] * synthetic + setup.warnings


def _claim(mirror: Mirror, directory: Path, observer: Observer) -> None:
    try:
        mirror.send(directory)
    except OSError as error:
        raise InputError(f"Cannot write to {mirror}: {error}") from error
    observer.note(f"Keeping a copy at {mirror}")


def _test_the_best(records: Records, observer: Observer) -> None:
    ledger, folder = records.ledger, records.directory / BEST_RUN
    chosen = best(ledger)
    if chosen is None or not ledger.rules.test or ledger.tested == chosen.number:
        return
    observer.note(f"Running {chosen.name}'s config on the test stream and test sets.")
    observer.stage("Testing")
    ledger.tested = None
    records.save()
    config = records.plan.config_at(chosen.settings, "test")
    if not (is_begun := may_go_on(folder, config)):
        move_aside(folder)
    try:
        run_simulation(config, folder, Silent(), time.time(), resume=is_begun)
    except RunError as error:
        raise RunError(f"The trials are saved, but the test of {chosen.name} failed. {error}") from error
    ledger.tested = chosen.number
    records.save()
