"""A server's routes as an application of Ray Serve."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import ray
from ray import serve
from ray.serve._private import replica
from ray.serve.context import _get_global_client

from cluster.errors import CapacityError
from sim.runtime.requests import Request
from sim.workflows.serve.access import KILLED_SECONDS, Access, Address
from sim.workflows.serve.http.hosting import Exchange
from sim.workflows.serve.http.mailbox import STARTING
from sim.workflows.serve.http.routes import Routes, RoutesSpec

QUIET = {"log_level": "WARNING", "enable_access_log": False}
LEAN = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
}
"""Serve's switches for routes that never block. They save it a hop between threads at each end."""
MOST_OPEN_REQUESTS = 1_000_000
"""Serve is never to queue or refuse a request, since the mailbox does both."""


class Ingress:
    """The replica. It holds no state but the requests that wait, and ends when its driver does."""

    def __init__(self, spec: RoutesSpec, name: str, driver: int) -> None:
        self._routes = Routes(spec)
        self._name = name
        self._driver = psutil.Process(driver)
        # A replica opens a port for other replicas, on every interface. Ray's own are on the node's address.
        node = Address(ray.util.get_node_ip_address(), 0)
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, node.authority)

    def __serve_build_asgi_app__(self) -> Any:
        return self._routes.app

    async def exchange(self, *arguments: Any) -> dict[str, Request]:
        return await self._routes.mailbox.exchange(*arguments)

    async def check_health(self) -> None:
        # On a cluster, Serve keeps an application whose driver has been killed.
        try:
            is_gone = not self._driver.is_running() or self._driver.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            is_gone = True
        if is_gone:
            await self.exchange(STARTING, {}, None)
            await asyncio.to_thread(serve.delete, self._name, _blocking=False)


@contextmanager
def on_ray_serve(spec: RoutesSpec, access: Access) -> Iterator[tuple[Exchange, Address]]:
    """Serve the routes from this node. A cluster that is not the command's own is left as it was found."""
    # Private, but nothing public says where a running Serve listens, which may be on every interface.
    running = _get_global_client(raise_if_no_controller_running=False)
    if running:
        address = _join(running, access.address)
    else:
        address = access.free_address()
        serve.start(
            http_options={"host": address.host, "port": address.port},
            logging_config=QUIET,
            controller_options={"runtime_env": {"env_vars": LEAN}},
        )
    name = f"evolvesim-{uuid.uuid4().hex[:6]}"
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    deployment = serve.deployment(
        serve.ingress()(Ingress),
        max_ongoing_requests=MOST_OPEN_REQUESTS,
        ray_actor_options={"num_cpus": 0, "label_selector": here, "runtime_env": {"env_vars": LEAN}},
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=2,
        logging_config=QUIET,
    )
    try:
        handle = serve.run(deployment.bind(spec, name, psutil.Process().pid), name=name, route_prefix="/")
        method = handle.exchange
        yield lambda *arguments: method.remote(*arguments).result(), address
    finally:
        if running or serve.status().applications.keys() - {name}:
            serve.delete(name)
        else:
            serve.shutdown()


def _join(client: Any, wanted: Address) -> Address:
    """Return the address of a Serve that already runs, once its root is free, or raise if it is another."""
    found = Address(client.http_config.host, client.http_config.port)
    if found.host != wanted.host or wanted.port not in (0, found.port):
        raise CapacityError(
            f"Ray Serve already listens on {found} on this cluster, and has only one address. "
            "Give that as --host and --port, or end it with `serve shutdown`."
        )
    deadline = time.monotonic() + KILLED_SECONDS
    while True:
        applications = client.get_serve_details()["applications"]
        others = [name for name, details in applications.items() if details.get("route_prefix") == "/"]
        if not others:
            return found
        if time.monotonic() > deadline:
            raise CapacityError(f"The application '{others[0]}' already serves {found}/ on this cluster.")
        time.sleep(0.5)
