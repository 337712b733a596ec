from rich.console import Console

from shardlab.reports.distribution import distribution_view
from shardlab.sharding.distribution import Distribution, ShardShare


def lines_of(view):
    console = Console(width=80, color_system=None)
    with console.capture() as captured:
        console.print(view)
    return captured.get().splitlines()


def test_a_large_collection_takes_one_line_a_shard_in_80_columns():
    shards = [
        ShardShare("shard1", 900_000_000, 900 * 2**30, 9000, jumbo_chunks=1, orphans=0),
        ShardShare("shard12", 100_000_000, 100 * 2**30, 1000, jumbo_chunks=0, orphans=1200),
    ]
    lines = lines_of(distribution_view(Distribution("app.users", {"k": "hashed"}, shards)))
    first, second = (line for line in lines if "█" in line)
    assert "900,000,000" in first and "900.0 GB" in first and first.count("█") == 27
    assert second.count("█") == 3
    assert lines[-2].startswith("shard1 has 1 jumbo chunk")
    assert lines[-1].startswith("shard12 has 1,200 orphans")


def test_names_stay_text():
    lines = lines_of(distribution_view(Distribution("app.[red]\x1b[2J", {"[b]": 1}, [])))
    assert lines[0] == r"app.[red]\x1b[2J  key [b]:1"
