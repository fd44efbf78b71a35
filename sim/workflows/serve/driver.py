"""The `serve` workflow, from its arguments to a folder and a config that a server can start with."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from cluster.shipping import ray_address
from sim.config.layers import Overrides
from sim.core.errors import InputError
from sim.core.files import DRAFT, REQUESTS, SERVER_INPUTS, SERVER_MODEL, SERVER_STATE, make_private
from sim.resolve.resolved import ResolvedConfig
from sim.results.storage.directory import (
    BASE_ANSWERS,
    CONFIG_FILE,
    LOCK,
    LOG,
    VERSIONS,
    alone_in,
    is_blank,
    new_directory,
)
from sim.runtime.observer import Observer
from sim.runtime.session import on_cluster, without_needless_ray
from sim.workflows.serve.access import Access, Address, Keys
from sim.workflows.serve.settings import keeps_inputs, new_config, resumed_config

BEFORE_SERVING = {BASE_ANSWERS, CONFIG_FILE, LOCK, LOG, REQUESTS, SERVER_INPUTS, SERVER_MODEL, VERSIONS}
"""All that a server can leave if it is killed while it starts, beside drafts."""


def run_server(
    run: str | Path | None,
    source: str | Path | None,
    overrides: Overrides,
    address: Address,
    out: str | Path | None,
    resume: bool,
    observer: Observer,
) -> None:
    """Start or resume a server, and serve until the process is interrupted."""
    if not all(map(find_spec, ("fastapi", "uvicorn"))):
        raise InputError("Serving needs the extra `serve`. In the checkout, run: pip install '.[serve]'")
    start, earlier = (Path(path).expanduser().absolute() if path else None for path in (run, out))
    if resume and not earlier and start and (start / SERVER_STATE).exists():
        start, earlier = None, start
    if resume and not earlier:
        raise InputError("--resume needs --out, the folder of the server.")
    if earlier and (earlier / SERVER_STATE).exists():
        if not resume:
            raise InputError(f"{earlier} is a server's folder. Add --resume, or give --out a new one.")
        config, needs_gate = resumed_config(earlier, start, overrides), False
        observer.note(f"Going on with the settings in {earlier / CONFIG_FILE}.")
    else:
        config, needs_gate = new_config(start, source, overrides)
    if config.cluster.local and config.serve.replicas > 1:
        raise InputError(f"cluster.local=true is one process, and serve.replicas is {config.serve.replicas}.")
    # A server that trains weights answers meanwhile, and so needs a process for each.
    needs_ray = (
        ResolvedConfig(config).trains_weights or config.cluster.workers > 1 or config.serve.replicas > 1
    )
    cluster = config.cluster if needs_ray else without_needless_ray(config.cluster)
    access = Access(address, *Keys.from_environment(), is_resumed=resume)
    with (
        _directory(out, earlier if resume else None) as directory,
        observer.working_in(directory, config.cluster.local),
    ):
        make_private(directory)
        # On a cluster, the port may be held by a Serve that this server can join.
        if cluster.local or not ray_address():
            access.free_address()
        observer.stage("Reading the data")
        corpus = None if keeps_inputs(directory) else ResolvedConfig(config).read_corpus()
        with on_cluster(observer, cluster):
            from sim.workflows.serve.loop import serve  # Bad input need not wait for torch.

            serve(config, cluster, needs_gate, corpus, directory, access, observer)


@contextmanager
def _directory(out: str | Path | None, earlier: Path | None) -> Iterator[Path]:
    if earlier and earlier.exists():
        names = {file.name for file in earlier.glob("*") if file.suffix != DRAFT}
        was_starting = is_blank(earlier) or (LOG in names and names <= BEFORE_SERVING)
        if not (SERVER_STATE in names or was_starting):
            raise InputError(f"Cannot resume {earlier}: it is not the folder of a server.")
        with alone_in(earlier):
            yield earlier
    else:
        with new_directory(out, "server") as directory, alone_in(directory):
            yield directory
