"""The `evolvesim check-strategy` command."""

import shutil
import tempfile
import textwrap
from argparse import Namespace
from pathlib import Path

from cluster.config import ClusterConfig
from sim.commands.terminal import Terminal
from sim.config.layers import Tree, merge, read_overrides
from sim.config.schema import DEMO_MODEL, Config
from sim.config.validation import validate
from sim.core.errors import InputError
from sim.core.wording import counted
from sim.resolve.components import as_input_error
from sim.resolve.load import Parts, complete, parts_of
from sim.runtime.session import on_cluster
from strategies.combination import with_replay
from strategies.registry import BUILT_IN, find, split

WITHOUT_DOWNLOADS = {"params": {"memory": {"encoder": None}}}


def execute(arguments: Namespace, terminal: Terminal) -> int:
    """Check the strategies, and return 1 if any failed."""
    settings = [word for word in arguments.words if "=" in word]
    for_any_task = [name for name, part in BUILT_IN.items() if not part.needs_labels]
    named = [word for word in arguments.words if "=" not in word] or for_any_task
    changes = read_overrides(settings)
    cluster = _cluster(changes)
    strategies = _resolve(named, changes)
    from sim.workflows.conformance import check_strategies  # Bad input need not wait for its imports.

    failed = set()
    scratch = Path(tempfile.mkdtemp(prefix="evolvesim-check-"))
    with terminal.working_in(scratch, announce=False), on_cluster(terminal, cluster):
        for result in check_strategies(strategies, cluster, terminal):
            terminal.note(f"{'FAIL' if result.problem else 'ok  '}  {result.strategy}: {result.check}")
            if result.problem:
                terminal.note(textwrap.indent(result.problem, " " * 6))
                failed.add(result.strategy)
    shutil.rmtree(scratch)
    terminal.note(
        f"{len(strategies) - len(failed)} of {counted(len(strategies), 'strategy', 'strategies')} passed."
    )
    return int(bool(failed))


def _cluster(changes: Tree) -> ClusterConfig:
    cluster = validate(Config, merge(changes, {"model": {"name": DEMO_MODEL}})).cluster
    if set(changes) - {"params", "cluster"} or cluster.model_fields_set - {"max_cores"}:
        raise InputError("check-strategy takes strategies, settings under `params`, and cluster.max_cores.")
    return cluster.model_copy(update={"threads": 1, "device": "cpu"})


def _resolve(named: list[str], changes: Tree) -> dict[str, Parts]:
    with as_input_error():
        found = {text: dict(map(find, split(text))) for text in named}
    names = {name for parts in found.values() for name in parts}
    strategies = {}
    for text, parts in found.items():
        lacks_replay = any(part.needs_replay for part in parts.values()) and not with_replay(parts)
        label = f"er+{text}" if lacks_replay else text
        config = validate(
            Config,
            merge(merge(WITHOUT_DOWNLOADS, changes), {"strategy": label, "model": {"name": DEMO_MODEL}}),
        )
        strategies[label] = parts_of(complete(config, may_be_unused=names))
    return strategies
