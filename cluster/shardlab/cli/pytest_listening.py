"""What the pytest plugin hears from the tests' clients: where commands come from, and what they drop."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from shardlab.harness import CALL_SITES_FOLDER

if TYPE_CHECKING:
    from shardlab.audit.call_sites import CallSites
    from shardlab.harness.call_recorder import CallRecorder
    from shardlab.harness.restoring import Restorer


class Listening:
    """A plugin of its own, in each process of the run. It loads nothing until it starts."""

    def __init__(self) -> None:
        self.from_workers: list[bytes] = []
        self._recorder: CallRecorder | None = None
        self.restorer: Restorer | None = None
        self._test: pytest.Item | None = None
        self._folder = os.environ.get(CALL_SITES_FOLDER)
        if self._folder:
            self.start()

    def start(self) -> None:
        """Only clients that are made after this are heard."""
        from pymongo import monitoring

        from shardlab.harness.call_recorder import CallRecorder
        from shardlab.harness.restoring import Restorer

        if self._recorder is None:
            self._recorder, self.restorer = CallRecorder(), Restorer()
            monitoring.register(self.restorer)
            monitoring.register(self._recorder)
            self._name_test()

    def call_sites(self, folder: Path) -> "CallSites":
        from shardlab.audit.call_sites import CallSites

        return CallSites.decode([self._own(), *self.from_workers], folder)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._test = item
        self._name_test()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._recorder is None:
            return
        if (worker_output := getattr(session.config, "workeroutput", None)) is not None:
            worker_output["shardlab_call_sites"] = self._own()
        if self._folder and Path(self._folder).is_dir():
            (Path(self._folder) / os.urandom(8).hex()).write_bytes(self._own())

    def _own(self) -> bytes:
        from shardlab.audit.call_sites import encode

        return encode(self._recorder.sightings if self._recorder else [])

    def _name_test(self) -> None:
        if self._recorder and self._test:
            from shardlab.audit.call_sites import CallSite

            file, line, _ = self._test.reportinfo()
            self._recorder.test = self._test.name
            self._recorder.test_site = CallSite(str(file), (line or 0) + 1)
