"""The benchmark's applications, at a few requests each."""

import sys
from contextlib import ExitStack

import pytest

from shardlab.sharding.plan_file import read_plan
from support import ROOT

sys.path.insert(0, str(ROOT))
from benchmarks.applications.subjects import SUBJECTS


@pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)
def test_an_application_serves_every_kind_of_request_on_the_collections_of_its_plan(
    subject, client, database
):
    application = subject.application(database)
    with ExitStack() as dropping:
        for suffix in application.database_suffixes:
            dropping.callback(client.drop_database, database.name + suffix)
        application.load()

        for request in application.mix():
            request()

        assert set(read_plan(subject.reference).collections) == {
            f"{subject.name}{suffix}.{name}"
            for suffix in application.database_suffixes
            for name in client[database.name + suffix].list_collection_names(filter={"type": "collection"})
            if name != "system.views"
        }
