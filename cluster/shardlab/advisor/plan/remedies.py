"""What to change, for each thing that breaks. Pure."""

from shardlab.keys.ranges import named_fields
from shardlab.keys.schema import CollectionSchema
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation
from shardlab.workload.routing import Routing, routed_filter
from shardlab.workload.stand_ins import replaced
from shardlab.workload.updates import has_equality

_ALLOW = "keep it rare, and allow it in the audit."


def narrowing(part: Operation, key: ShardKey, schema: CollectionSchema) -> str:
    """For an operation or a join that asks every shard."""
    query, first = replaced(routed_filter(part), lambda _: 0), key.fields[0]
    collation = part.collation or schema.collation
    if "$text" in query:
        return f"No key narrows a text search: {_ALLOW}"
    if has_equality(query, first) and collation and collation["locale"] != "simple":
        return f'Give it the collation {{locale: "simple"}}, and store {first} in one spelling.'
    if first in named_fields(query) and first not in named_fields(
        replaced(routed_filter(part, key), lambda _: 0)
    ):
        return f"Move the $match on {first} to the start of the pipeline."
    if first in named_fields(query):
        return (
            f"Give {first} one value or a short list{'' if key.starts_hashed else ', or a range'}, in "
            "every branch."
        )
    if part.via == "lookup":
        return (
            f"Join on {first} too: pass it in `let`, and compare it with $eq in the pipeline's first $match."
        )
    if part.via == "graphLookup":
        return f"Add {first} to restrictSearchWithMatch, if one search stays within one {first}."
    if not query:
        return f"It works on the whole collection, so no key can narrow it: {_ALLOW}"
    forced = "".join(
        f" The unique index {each.name} is what forces this key." for each in schema.binding_indexes[:1]
    )
    return (
        f"Add {first} to the filter. If the caller lacks it, store it where the caller can read it first, "
        f"such as in a parent document. Or else {_ALLOW}{forced * (len(key.parts) == 1)}"
    )


def cure(part: Operation, key: ShardKey, routing: Routing) -> str:
    """For an operation, a join or an output that MongoDB refuses."""
    whole = " and ".join(key.fields)
    if part.via == "out":
        return f"Use $merge, or leave {part.collection} unsharded."
    if part.via == "merge":
        return (
            f"Add {whole} to `on`, with a unique index on those fields. It then merges only documents that "
            "agree in those too."
        )
    if part.kind == "insert":
        return f"Give {whole} one plain value, or pin another key with --key."
    if part.kind == "distinct":
        return "Use a pipeline with $group in its place."
    if part.via:
        return "Read the joined collection with a query of its own, or upgrade to 8.0."
    if part.multi and routing.changes_key != "no":
        return (
            f"Update one document at a time, with {whole} in the filter, as a retryable write or in a "
            "transaction."
        )
    missing = " and ".join(each for each in key.fields if not has_equality(part.filter, each))
    return f"Add {missing} to the filter{', or upgrade to 8.0' * bool(routing.refusal and not part.multi)}."
