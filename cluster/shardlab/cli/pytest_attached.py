"""A plugin that is added only when an attached cluster is audited."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def _shardlab_watching(request: pytest.FixtureRequest) -> None:
    """An application that knows the cluster's address needs no fixture, and is audited all the same."""
    request.getfixturevalue("sharded_cluster")
