"""Every test run keeps its clusters in a home of its own, and must leave none behind."""

import os
import signal

import pytest
from hypothesis import settings

from shardlab.lifecycle.shutdown import destroy
from shardlab.lifecycle.state import stored_folders

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# A run in the background or under nohup ignores these, and so would the commands that tests send them to.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)  # Commands inherit no handler.

# What the quick tier leaves out, beside the tests marked slow. Parameters count only in integration tests.
SLOW_FIXTURES = {"docker_image", "spark", "wheel"}
SLOW_PARAMETERS = ("docker", "7.0", "8.3")
# Two workers share the files. One takes all that start full clusters, so that only one runs at a time.
LARGE_FIXTURES, LARGE_FILES = {"docker_image", "runtime_settings"}, {"test_first_steps.py"}


@pytest.hookimpl(tryfirst=True)  # Before -m chooses.
def pytest_collection_modifyitems(items):
    large = {item.path for item in items if LARGE_FIXTURES & set(item.fixturenames)}
    for item in items:
        is_large = item.path in large or item.path.name in LARGE_FILES
        item.add_marker(pytest.mark.xdist_group("large" if is_large else item.path.stem))
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        is_elsewhere = any(isinstance(value, str) and value in SLOW_PARAMETERS for value in values)
        if SLOW_FIXTURES & set(item.fixturenames) or (
            is_elsewhere and item.path.parent.name == "integration"
        ):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def lab_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for variable in os.environ.keys() - {"SHARDLAB_CACHE", "SHARDLAB_TEST_IMAGE"}:
            if variable.startswith(("SHARDLAB_", "GITHUB_", "PYTEST_XDIST_")):
                patch.delenv(variable)
        patch.setenv("SHARDLAB_HOME", str(home))
        yield home
    assert not list(home.glob("clusters/*/state.json")), "a test left a cluster behind"


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """A home for one test, so that it can tell exactly what was made and what was left."""
    home = tmp_path / "home"
    monkeypatch.setenv("SHARDLAB_HOME", str(home))
    yield home
    for folder in stored_folders():
        destroy(folder.name)
