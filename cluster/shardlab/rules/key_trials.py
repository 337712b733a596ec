"""Trials of the rules about what a shard key may be, and how it routes."""

from shardlab.common.changes.making import temporary
from shardlab.common.changes.records import RunCommand
from shardlab.common.connections import Namespace
from shardlab.keys.shard_key import ShardKey
from shardlab.rules.context import Bench, Observation, answer, by_shard, refusal_code
from shardlab.sharding.catalog import require_sharded
from shardlab.sharding.explain import explain_find
from shardlab.sharding.rekeying.key_change import reshard


def array_as_key(bench: Bench) -> Observation:
    documents = bench.sharded("arrays", "k:1").on(bench.client)
    code = refusal_code(lambda: documents.insert_one({"k": [1, 2]}))
    documents.insert_one({"other": 1})
    as_null = documents.count_documents({"k": None})
    return Observation(
        code is not None,
        f"A document with an array as its key was {answer(code)}. "
        f"One without the key was {'found' if as_null else 'not found'} under null.",
        {"array_error": code, "found_under_null": as_null},
    )


def shard_without_enabling(bench: Bench) -> Observation:
    namespace = Namespace(bench.unprepared_database, "things")
    code = refusal_code(lambda: bench.client.admin.command("shardCollection", str(namespace), key={"k": 1}))
    return Observation(
        code is not None,
        f"shardCollection in a new database, with no enableSharding, was {answer(code)}.",
        {"error": code},
    )


def shard_without_index(bench: Bench) -> Observation:
    bench.collection("filled").insert_one({"k": 1})
    filled, empty = bench.try_to_shard("filled", "k:1"), bench.try_to_shard("empty", "k:1")
    bench.collection("filled").create_index("k")
    indexed = bench.try_to_shard("filled", "k:1")
    return Observation(
        filled is not None and empty is None and indexed is None,
        f"With no index, a collection with data was {answer(filled)} and an empty one {answer(empty)}. "
        f"Once indexed, the first was {answer(indexed)}.",
        {"with_data_error": filled, "empty_error": empty, "indexed_error": indexed},
    )


def unique_hashed_key(bench: Bench) -> Observation:
    hashed = bench.try_to_shard("unique_hash", "k:hashed", unique=True)
    documents = bench.sharded("unique_other", "k:1").on(bench.client)
    other = refusal_code(lambda: documents.create_index("email", unique=True))
    return Observation(
        hashed is not None,
        f"A unique hashed key was {answer(hashed)}. "
        f"A unique index that does not start with the shard key was {answer(other)}.",
        {"unique_hashed_error": hashed, "other_unique_index_error": other},
    )


def compound_hashed_key(bench: Bench) -> Observation:
    code = bench.try_to_shard("compound_hash", "region:1,k:hashed")
    return Observation(code is not None, f"The key region:1,k:hashed was {answer(code)}.", {"error": code})


def hashed_floats(bench: Bench) -> Observation:
    namespace = bench.sharded("floats", "k:hashed")
    namespace.on(bench.client).insert_many([{"k": 1}] + [{"k": 2 - 10 ** -(n / 10)} for n in range(1, 61)])
    hashes = list(namespace.on(bench.client).aggregate([{"$group": {"_id": {"$toHashedIndexKey": "$k"}}}]))
    owned = bench.owned(namespace)
    return Observation(
        len(hashes) == 1,
        f"{sum(owned.values())} values from 1 to 1.999999 had {len(hashes)} distinct hash, "
        f"and lay {by_shard(owned)} on the shards.",
        {"hashes": len(hashes), "documents": owned},
    )


def changing_the_key(bench: Bench) -> Observation:
    namespace = bench.sharded("rekeyed", "a:1")
    documents = namespace.on(bench.client)
    documents.insert_many({"a": n, "b": -n} for n in range(100))
    documents.create_index(["a", "b"])

    def key() -> str:
        return str(require_sharded(bench.client, namespace).key)

    keys = [key()]
    bench.client.admin.command("refineCollectionShardKey", str(namespace), key={"a": 1, "b": 1})
    keys.append(key())
    happened = f"Refining made {keys[0]} into {keys[1]}"
    if bench.connect:
        bench.check_wanted()
        # After a kill the server would carry on, and the scratch database could not be dropped meanwhile.
        running = {"_id": str(namespace), "reshardingFields": {"$exists": True}}
        abort = RunCommand("admin", {"abortReshardCollection": str(namespace)}, only_if=running)
        with temporary(bench.client, f"the resharding of {namespace}", abort):
            reshard(
                bench.client, namespace, ShardKey.parse("b:1"), connect=bench.connect, seconds=120, force=True
            )
        keys.append(key())
        happened += f", and resharding made that {keys[2]}"
    kept = documents.count_documents({})
    return Observation(
        len(set(keys)) == 1, f"{happened}; {kept} of 100 documents remain.", {"keys": keys, "documents": kept}
    )


def query_without_key(bench: Bench) -> Observation:
    namespace = bench.sharded("queried", "k:hashed")
    namespace.on(bench.client).insert_many({"k": n, "other": n} for n in range(100))
    keyless, keyed = (len(explain_find(bench.client, namespace, {name: 7}).shards) for name in ("other", "k"))
    return Observation(
        keyless == len(bench.shards) and keyed == 1,
        f"A query without the key reached {keyless} of {len(bench.shards)} shards; one with it, {keyed}.",
        {"shards_without_key": keyless, "shards_with_key": keyed},
    )
