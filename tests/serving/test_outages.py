"""A full disk, stalled clients, and replicas that die."""

import errno
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import psutil
import pytest

import sim
from sim.config.schema import ServeConfig
from sim.report.console_page import Heading
from sim.runtime.observer import Silent
from sim.workflows.serve import loop
from sim.workflows.serve.access import API_KEY, Access, Address, Keys
from sim.workflows.serve.driver import run_server
from sim.workflows.serve.event_log import EventLog
from sim.workflows.serve.http import hosting, routes
from tests.serving.test_replay import assert_replays
from tests.support.cluster import running_cluster
from tests.support.command import wait_until
from tests.support.server import API, KEYS, serving

TEXT, HEAD = "parcel ba be bi", "POST /v1/feedback HTTP/1.1\r\nHo"


def test_a_full_disk_gives_503_until_there_is_room_and_loses_nothing(run, tmp_path, monkeypatch):
    disk, append, pass_requests = (
        SimpleNamespace(free=10**9, is_over=False),
        EventLog.append,
        loop._pass_requests,
    )

    def append_what_fits(log, events):
        if events and not disk.free:
            log._file.open("ab").write(b'{"event": "que')
            raise OSError(errno.ENOSPC, "No space left on device")
        append(log, events)

    def until_over(service, exchange):
        pass_requests(service, lambda *arguments: exchange(*arguments) if not disk.is_over else 1 / 0)

    def client():
        try:
            wait_until((tmp_path / "server/address").exists, 60)
            url = (tmp_path / "server/address").read_text().strip()
            http = httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {API}"})
            wait_until(lambda: http.get("/health").status_code == 200, 60)
            ask = {"url": "/v1/completions", "json": {"prompt": TEXT}}
            reply, disk.free = http.post(**ask).json(), 0
            assert http.post(**ask).status_code == 503
            wait_until(lambda: "disk is full" in http.get("/health").text, 60)
            disk.free = 10**9
            wait_until(lambda: http.get("/health").status_code == 200, 60)
            assert http.post("/v1/feedback", json={"id": reply["id"], "correct": False}).json()["counted"]
            assert http.post(**ask).json()["id"].endswith("-1")
        finally:
            disk.free, disk.is_over = 10**9, True

    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)
    monkeypatch.setattr(EventLog, "append", append_what_fits)
    monkeypatch.setattr(loop, "shutil", SimpleNamespace(disk_usage=lambda _: disk))
    monkeypatch.setattr(loop, "ROOM_SECONDS", 0.01)
    monkeypatch.setattr(loop, "_pass_requests", until_over)
    with ThreadPoolExecutor() as thread:
        checks = thread.submit(client)
        with pytest.raises(ZeroDivisionError):
            run_server(run.path, None, [], Address("127.0.0.1", 0), tmp_path / "server", False, Silent())
        checks.result()


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        ("", b""),
        (HEAD, b""),
        (
            f"{HEAD}st: a\r\nAuthorization: Bearer {API}\r\nContent-Length: 9\r\n\r\n{{",
            b"HTTP/1.1 408",
        ),
    ],
    ids=["silent", "in the head", "in the body"],
)
def test_a_stalled_connection_is_closed(sent, answer, monkeypatch):
    monkeypatch.setenv(API_KEY, API)
    for module in (routes, hosting):
        monkeypatch.setattr(module, "STALLED_SECONDS", 0.3)
    keys, _ = Keys.from_environment()
    spec = routes.RoutesSpec(ServeConfig(), keys, Heading(*"abcd"))
    with (
        hosting.in_this_process(spec, Access(Address("127.0.0.1", 0), keys, {})) as (_, address),
        socket.create_connection((address.host, address.port), timeout=20) as connection,
    ):
        connection.sendall(sent.encode())
        assert connection.makefile("rb").read()[:12] == answer


def test_replicas_need_ray(run, tmp_path):
    with pytest.raises(sim.InputError, match=r"one process, and serve\.replicas is 2"):
        sim.serve(run, settings={"serve.replicas": 2}, out=tmp_path / "server")


@pytest.mark.slow
def test_replicas_on_two_nodes_take_up_a_release_and_die_without_a_failed_request(run, tmp_path):
    (home := tmp_path / "home").mkdir()
    arguments = [run.path, "--out", tmp_path / "server", "serve.wait_seconds=0", "serve.new_labels=accept"]
    arguments += ["update.epochs=12", "cluster.local=false", "serve.replicas=2"]
    said, is_over = [], False

    def client(server):
        while not is_over:
            said.append(server.says(TEXT))

    with (
        running_cluster(home, 2) as cluster,
        serving(tmp_path / "output", *arguments, **cluster.variables) as server,
        ThreadPoolExecutor(4) as threads,
    ):
        actors = [actor for actor in cluster.listed("actors") if actor["class_name"] == "ReplicaActor"]
        assert len({actor["node_id"] for actor in actors}) == 2, actors
        clients = [threads.submit(client, server) for _ in range(4)]
        try:
            assert server.feedback(server.ask(TEXT), answer="Urgent")["counted"]
            psutil.Process(actors[0]["pid"]).kill()
            server.wait_for_version(1)
            psutil.Process(actors[1]["pid"]).kill()
            server.wait_for(lambda: server.output.count("A new replica answers") == 2)
            assert server.versions()["replicas"] == 2
            assert {server.says(TEXT) for _ in range(4)} == {("Urgent", 1)}
            server.restore(0)
            assert {server.says(TEXT) for _ in range(4)} == {("NA", 0)}
        finally:
            is_over = True
        assert [one.result() for one in clients] and set(said) == {("NA", 0), ("Urgent", 1)}
    assert_replays(tmp_path / "server", tmp_path / "replay")
