"""The shards that measure a key start while its trials run, and never outlive the command."""

from shardlab.advisor.lab.cluster import TrialCluster, measuring_lab
from shardlab.progress import SILENT


def clusters_in(home):
    return {state.parent.name for state in home.glob("clusters/*/state.json")}


def test_shards_that_were_started_early_are_the_ones_that_measure(lab, lab_home):
    before = clusters_in(lab_home)
    with TrialCluster(lab.name).open(SILENT) as running:
        running.start_measuring_shards(running.version)
        with measuring_lab(running, running.version, SILENT) as measuring:
            assert len(measuring.shards) == 4
            assert clusters_in(lab_home) == before | {measuring.cluster.name}
    assert clusters_in(lab_home) == before


def test_they_go_too_if_nothing_is_measured(lab, lab_home):
    before = clusters_in(lab_home)
    with TrialCluster(lab.name).open(SILENT) as running:
        running.start_measuring_shards(running.version)
    assert clusters_in(lab_home) == before
