"""A server's life: starting its actors and routes, passing requests between them, and replacing what dies."""

import errno
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cluster.config import ClusterConfig
from cluster.errors import ProcessDiedError, TrainingError
from cluster.process.importing import import_at_once
from sim.config.schema import Config
from sim.core.errors import RunError
from sim.core.files import SERVER_ADDRESS, SERVER_STATE, write_whole
from sim.report.console_page import Heading
from sim.resolve.resolved import ResolvedConfig
from sim.runtime.actors import ActorGroup
from sim.runtime.inputs.memory import explain
from sim.runtime.observer import Observer
from sim.runtime.requests import Rejection
from sim.runtime.session import plan_actors
from sim.workflows.serve.access import Access, Address
from sim.workflows.serve.assets import server_assets
from sim.workflows.serve.http.hosting import Exchange, in_this_process
from sim.workflows.serve.http.mailbox import STARTING
from sim.workflows.serve.http.routes import RoutesSpec
from sim.workflows.serve.service import Service
from sim.workflows.serve.settings import DEFAULT_BUDGET, with_default_gate

HEALTHY_SECONDS = 600
"""A server that has lived this long may have its full number of restarts again."""
FULL_DISK = Rejection("unavailable", "The server's disk is full. It goes on once there is room.")
LEAST_ROOM, ROOM_SECONDS = 2**24, 2.0
"""The free bytes with which a server goes on after a full disk, and how often it looks."""


def serve(
    config: Config,
    cluster: ClusterConfig,
    needs_gate: bool,
    corpus: Any,
    directory: Path,
    access: Access,
    observer: Observer,
) -> None:
    """Serve until the process is interrupted, on `cluster`. With `needs_gate`, add the default gate."""
    start_actors, _ = plan_actors(
        cluster, "serve", simulates=False, trains=ResolvedConfig(config).trains_weights
    )
    with start_actors() as actors:
        observer.stage("Building the pools")
        import_at_once("sim.models.loading")  # While the actors start.
        assets = server_assets(config, corpus, directory)
        if needs_gate:
            config = with_default_gate(config, assets.gate_samples)
            is_default = config.gate.budget == DEFAULT_BUDGET
            few = "" if is_default else ", since there are few calibration questions"
            observer.note(f"The gate is on, with gate.budget={config.gate.budget:g}{few}.")
        resolved = ResolvedConfig(config, is_serving=True)
        assets.add_run(resolved)
        for warning in assets.start_warnings:
            observer.warn(warning)
        if cluster.local:
            host = in_this_process
        else:
            from sim.workflows.serve.http.ray_serve import on_ray_serve as host
        heading = Heading(Path(config.model.name).name, assets.task.name, config.strategy, config.trigger)
        observer.stage("Starting the HTTP server")
        with host(RoutesSpec(config.serve, access.keys, heading), access) as (exchange, address):
            for name, key in access.generated.items():
                observer.note(f"{name}={key}")
            if not address.is_loopback:
                observer.warn(
                    f"Keys and queries reach {address} unencrypted. Put a proxy with TLS before it."
                )

            def start() -> Service:
                return Service(resolved, assets, actors, directory, observer)

            try:
                _keep_serving(
                    start, actors, exchange, address, directory, config.checkpoint.restarts, observer
                )
            except TrainingError as error:
                raise RunError(f"The server has stopped: {explain(error, config)}") from error


def _keep_serving(
    start: Callable[[], Service],
    actors: ActorGroup,
    exchange: Exchange,
    address: Address,
    directory: Path,
    most_restarts: int,
    observer: Observer,
) -> None:
    restarts = 0
    while True:
        started = time.monotonic()
        try:
            service = start()
            try:
                write_whole(directory / SERVER_ADDRESS, f"{address}\n".encode())
                exchange(service.id, {}, None)
                observer.stage("Serving")
                observer.note(f"Version {service.live} is live at {address}/v1. The console is {address}/.")
                _pass_requests(service, exchange)
            finally:
                with suppress(Exception):  # The routes may be what has failed.
                    exchange(STARTING, {}, None)
                service.close(actors.interrupt)
        except ProcessDiedError:
            restarts = 1 if time.monotonic() - started > HEALTHY_SECONDS else restarts + 1
            if restarts > most_restarts:
                raise
            observer.warn(f"The serving process died. Replacing it: restart {restarts} of {most_restarts}.")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not (directory / SERVER_STATE).exists():
                raise
            exchange(FULL_DISK, {}, None)
            _wait_for_room(directory, observer)
        actors.renew()


def _wait_for_room(directory: Path, observer: Observer) -> None:
    """Return once the disk has room. All that was acknowledged is on it, so the server can start anew."""
    with suppress(OSError):  # What it prints may go to that disk too.
        observer.warn(f"The disk of {directory} is full. Requests get 503 until it has room.")
    time.sleep(ROOM_SECONDS)
    while shutil.disk_usage(directory).free < LEAST_ROOM:
        time.sleep(ROOM_SECONDS)


def _pass_requests(service: Service, exchange: Exchange) -> None:
    results: dict[str, Any] = {}
    while True:
        requests = exchange(service.id, results, service.seconds_to_wait())
        service.end_episode_if_due()
        results = service.handle(requests)
