"""Drawing the report and sending files to a URI, in a thread, so that no trial waits for either."""

import threading
import traceback
from pathlib import Path

from sim.core.errors import RunError
from sim.report.page import write_report
from sim.results.sweep_state import SweepState
from sim.runtime.observer import Observer
from sim.workflows.sweep.mirror import Mirror


class Publisher:
    """A thread that redraws a sweep's report, and sends its files to the mirror if there is one."""

    def __init__(self, directory: Path, mirror: Mirror | None, observer: Observer) -> None:
        self._directory, self._mirror, self._observer = directory, mirror, observer
        self._wanted, self._closing = threading.Event(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def refresh(self) -> None:
        """Ask the thread to publish the files as they are now, without waiting for it."""
        self._wanted.set()

    def close(self) -> None:
        """Publish the files as they are in the end."""
        self._closing = True
        self._wanted.set()
        self._thread.join()
        self._draw()
        if self._mirror:
            try:
                self._mirror.send(self._directory)
            except OSError as error:
                raise RunError(
                    f"Cannot write to {self._mirror}: {error}. The results are whole in {self._directory}."
                ) from error

    def _draw(self) -> None:
        try:
            write_report([self._directory])
        except Exception as error:  # The results matter more than their picture.
            traceback.print_exc()
            self._observer.warn(f"Cannot write the report: {error}")

    def _work(self) -> None:
        drawn, warned = None, False
        while self._wanted.wait():
            self._wanted.clear()
            if self._closing:
                return
            if (ended := SweepState.read(self._directory).ended) != drawn:
                self._draw()
                drawn = ended
            try:
                if self._mirror:
                    self._mirror.send(self._directory)
            except OSError as error:
                if not warned:
                    self._observer.warn(f"Cannot write to {self._mirror}, and will keep trying: {error}")
                warned = True
