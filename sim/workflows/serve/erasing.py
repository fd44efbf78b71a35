"""The `forget` command on a server's folder, whether that server runs or not."""

import json
import os
import time
import urllib.error
import urllib.request
from pathlib import Path

from filelock import FileLock, Timeout

from sim.core.errors import InputError
from sim.core.files import SERVER_ADDRESS
from sim.results.storage.directory import LOCK
from sim.runtime.observer import Observer
from sim.runtime.requests import ForgetRequest, Rejection, Undone
from sim.workflows.serve.access import ADMIN_KEY
from sim.workflows.serve.settings import check_keeps_inputs, resumed_config

IN_ONE_PROCESS = {"cluster.local": True, "cluster.workers": 1, "serve.replicas": 1}


def forget_in_server(folder: Path, request: ForgetRequest, observer: Observer) -> Undone:
    """Have the server in `folder` forget. One that is stopped is opened here, and learns again at once."""
    try:
        with FileLock(folder / LOCK, blocking=False):
            return _while_stopped(folder, request, observer)
    except Timeout:
        return _while_running(folder, request)


def _while_stopped(folder: Path, request: ForgetRequest, observer: Observer) -> Undone:
    check_keeps_inputs(folder)
    config = resumed_config(folder, None, IN_ONE_PROCESS)
    # Bad input need not wait for torch.
    from sim.resolve.resolved import ResolvedConfig
    from sim.runtime.session import plan_actors
    from sim.workflows.serve.assets import server_assets
    from sim.workflows.serve.service import Service

    resolved, assets = ResolvedConfig(config, is_serving=True), server_assets(config, None, folder)
    assets.add_run(resolved)
    start_actors, _ = plan_actors(config.cluster, "forget")
    with start_actors() as actors:
        service = Service(resolved, assets, actors, folder, observer)
        try:
            results = service.handle({"forget": request})
            while not results:
                time.sleep(service.seconds_to_wait())
                results = service.handle({})
            if isinstance(results["forget"], Rejection):
                raise InputError(results["forget"].message)
            service.finish_updates()
            return results["forget"]
        finally:
            service.close(actors.interrupt)


def _while_running(folder: Path, request: ForgetRequest) -> Undone:
    key, address = os.environ.get(ADMIN_KEY, "").strip(), folder / SERVER_ADDRESS
    if not (key and address.exists()):
        remedy = "Wait until it serves" if key else f"Set {ADMIN_KEY} to its admin key"
        raise InputError(f"The server in {folder} is running. {remedy}, or stop it.")
    url = f"{address.read_text().strip()}/v1/forget"
    post = urllib.request.Request(url, json.dumps(vars(request)).encode(), {"Authorization": f"Bearer {key}"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(post) as response:
            return Undone(**json.load(response))
    except urllib.error.HTTPError as error:
        raise InputError(json.load(error)["error"]["message"]) from error
    except OSError as error:
        raise InputError(f"The server in {folder} is running, and {url} does not answer: {error}") from error
