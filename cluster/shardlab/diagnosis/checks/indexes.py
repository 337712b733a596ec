"""Indexes that are not the same on every shard that owns chunks."""

from collections import Counter
from collections.abc import Iterator

from shardlab.common.connections import Document
from shardlab.common.extended_json import spell
from shardlab.diagnosis.results import Fault
from shardlab.diagnosis.scripts import collection_in, script
from shardlab.diagnosis.subject import ExaminedCollection
from shardlab.keys.indexes import Index

Specs = dict[str, Document]  # One index, by shard.

# Options that collMod changes in place.
_CHANGEABLE = ("hidden", "expireAfterSeconds")


def index_faults(collection: ExaminedCollection) -> Iterator[Fault]:
    if len(collection.map.owners) > 1 and (first := _differing(collection)):
        # An index that is being made or dropped differs for a moment.
        yield from (_fault(collection, specs) for specs in _differing(collection) if specs in first)


def _differing(collection: ExaminedCollection) -> list[Specs]:
    rows = list(collection.namespace.on(collection.client).aggregate([{"$indexStats": {}}]))
    building = {row["name"] for row in rows if row.get("building")}
    names: dict[str, str] = {}  # So that one index under two names counts as one.
    indexes: dict[str, Specs] = {}
    for row in sorted(rows, key=lambda row: row["name"]):
        if row["name"] not in building and row["shard"] in collection.map.owners:
            name = names.setdefault(spell(_compared(row["spec"]) | {"name": ""}), row["name"])
            indexes.setdefault(name, {})[row["shard"]] = row["spec"]
    return [
        specs
        for specs in indexes.values()
        if specs.keys() != collection.map.owners
        or len({spell(_compared(each)) for each in specs.values()}) > 1
    ]


def _compared(spec: Document) -> Document:
    """Without what old drivers and versions wrote differently, to no effect."""
    index = Index.from_spec(spec)
    options = {name: value for name, value in index.spec().items() if value is not False}
    if isinstance(seconds := options.get("expireAfterSeconds"), float) and seconds.is_integer():
        options["expireAfterSeconds"] = int(seconds)
    return dict(sorted(options.items()))


def _fault(collection: ExaminedCollection, specs: Specs) -> Fault:
    primary = collection.catalog.primaries.get(collection.namespace.database)
    texts = {shard: spell(_compared(spec)) for shard, spec in specs.items()}
    votes = Counter(texts.values())
    model = max(sorted(specs), key=lambda shard: (votes[texts[shard]], shard == primary))
    wanted, name = _compared(specs[model]), specs[model]["name"]
    lacking = sorted(collection.map.owners - specs.keys())
    unlike = sorted(shard for shard in specs if texts[shard] != texts[model])
    options = sorted(
        {
            option
            for shard in unlike
            for option in {*wanted, *_compared(specs[shard])}
            if spell(wanted.get(option)) != spell(_compared(specs[shard]).get(option))
        }
    )
    evidence = [f"{model} has the index {name}."]
    evidence += [f"It is missing on {', '.join(lacking)}."] if lacking else []
    evidence += [f"On {', '.join(unlike)} it differs in {', '.join(options)}."] if unlike else []
    in_place = set(options) <= set(_CHANGEABLE) and all(
        each in wanted for each in options if each != "hidden"
    )
    remedy = f"Make it as on {model} everywhere, or drop it if it is not wanted."
    if unlike and not in_place:
        remedy += " This drops it first: until it is built again, queries lack it and it enforces nothing."
    if "expireAfterSeconds" in wanted:
        remedy += " It is a TTL index, so it will delete old documents on those shards too."
    lines = [
        f"collection = {collection_in(collection.namespace)}",
        f"wanted = {{'$match': {{'shard': {model!r}, 'name': {name!r}}}}}",
        "spec = next(collection.aggregate([{'$indexStats': {}}, wanted]))['spec']",
    ]
    if unlike and not in_place:
        dropped = sorted({specs[shard]["name"] for shard in unlike})
        # mongos reports a failure if any shard lacks the index, but drops it on the others.
        lines += [
            f"collection.database.command('dropIndexes', collection.name, index={each!r}, check=False)"
            for each in dropped
        ]
    elif unlike:
        change = {"name": name} | {option: wanted.get(option, False) for option in options}
        lines.append(f"collection.database.command('collMod', collection.name, index={change!r})")
    lines.append("collection.database.command('createIndexes', collection.name, indexes=[spec])")
    return Fault(
        kind="index-differs",
        severity="problem",
        collection=collection.name,
        shard=[*lacking, *unlike][0],
        evidence=" ".join(evidence),
        cause="An index was made or dropped on one shard, or its build failed on some. Queries then behave "
        "differently from shard to shard, and chunks cannot move to a shard that lacks it.",
        remedy=remedy,
        commands=[script(*lines)],
    )
