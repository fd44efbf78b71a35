"""A server's figures, as Prometheus reads them."""

from types import SimpleNamespace
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from sim.results.storage.activity import Status

PREFIX = "evolvesim"


class HttpMetrics:
    """The counts and times of the HTTP requests since this process began."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        shared: dict[str, Any] = {"namespace": PREFIX, "registry": self._registry}
        self._requests = Counter("requests", "HTTP requests.", ["route", "status"], **shared)
        self._seconds = Histogram("request_seconds", "Their time, with queueing.", ["route"], **shared)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def exposition(self, status: Status, queued: int) -> bytes:
        """Return them, with the deployment's own figures, which go on across restarts."""
        activity = status.activity
        totals = {
            "queries": ("Queries answered.", activity.total.queries),
            "feedback": ("Replies that got feedback.", activity.total.feedback),
            "releases": ("Versions released.", activity.released),
            "refusals": ("Updates that were refused, or failed.", activity.refused),
            "set_aside": ("Pieces of feedback that were set aside.", activity.set_aside),
        }
        levels = {
            # It falls when feedback is revised, and a counter may not.
            "errors_total": (
                "Replies whose feedback, as it now stands, reports an error.",
                activity.total.errors,
            ),
            "paused": ("1 while learning is paused.", status.is_paused),
            "replicas": ("Replicas that answer.", status.replicas),
            "live_version": ("The number of the live version.", status.live),
            "updating": ("1 while an update is under way.", status.is_updating),
            "held_feedback": (
                "Pieces of feedback that wait for the admin key.",
                len(activity.listed("held")),
            ),
            "queued_requests": ("Requests that wait or are being answered.", queued),
        }
        families = [
            kind(f"{PREFIX}_{name}", meaning, value)
            for kind, figures in ((CounterMetricFamily, totals), (GaugeMetricFamily, levels))
            for name, (meaning, value) in figures.items()
        ]
        return generate_latest(SimpleNamespace(collect=lambda: families)) + generate_latest(self._registry)
