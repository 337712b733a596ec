"""Every kind of fault: made on a real cluster, found, cured by the printed commands, and gone.

To run them on another MongoDB, set DIAGNOSE_VERSION, as to 7.0.
"""

import os
from typing import get_args

import pytest

from diagnose_support import found, only, paste
from shardlab import Cluster, diagnose
from shardlab.diagnosis.demos import DEMO_DATABASE, ORDERS, newest_customers_read
from shardlab.diagnosis.kinds import DemoKind

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def own(lab_home):
    """These tests change cluster-wide settings, and need users."""
    version = os.environ.get("DIAGNOSE_VERSION", "8.0")
    with Cluster.start(mongo_version=version, profile="ci", runtime="native", auth=True) as cluster:
        yield cluster


@pytest.fixture
def mongos(own):
    with own.client() as client:
        yield client
        for name in set(client.list_database_names()) - {"admin", "config"}:
            client.drop_database(name)


NOTES = ("below-threshold", "primary-shard", "orphans")


@pytest.mark.parametrize("kind", get_args(DemoKind))
def test_a_demo_has_its_fault_alone_and_the_remedy_cures_it(own, mongos, kind):
    result = diagnose(name=own.name, demo=kind)
    assert found(result) == [kind] and result.not_checked == []
    fault = only(result, kind)
    assert (fault.severity == "note") == (kind in NOTES)
    documents = ORDERS.on(mongos).count_documents({})
    paste(fault.commands)
    if kind == "hot-shard":
        with newest_customers_read(ORDERS.on(mongos)):
            after = diagnose(name=own.name)
    else:
        after = diagnose(name=own.name)
    # The balancer's moves leave orphans for a while, and it stops within its threshold.
    assert found(after, notes=False) == [] and set(found(after)) <= {"orphans", "below-threshold"} - {kind}
    assert kind in after.passed
    assert ORDERS.on(mongos).count_documents({}) == documents + 40 * (kind == "misplaced-documents")
    if kind == "metadata":
        assert sum(name.startswith("invoices_from") for name in mongos[DEMO_DATABASE].list_collection_names())
