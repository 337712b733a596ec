"""The benchmark's applications, at a few requests each."""

import sys

import pytest

from shardlab.sharding.plan_file import read_plan
from support import ROOT

sys.path.insert(0, str(ROOT))
from benchmarks.applications.subjects import SUBJECTS


@pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)
def test_an_application_serves_every_kind_of_request_on_the_collections_of_its_plan(subject, database):
    application = subject.application(database)
    application.load()

    for request in application.mix():
        request()

    stored = database.list_collection_names(filter={"type": "collection"})
    assert set(read_plan(subject.reference).collections) == {
        f"{subject.name}.{name}" for name in stored if name != "system.views"
    }
