"""What to change, for each thing that breaks. Pure."""

from collections import defaultdict

from shardlab.advisor.inputs.collections import Sampled
from shardlab.advisor.model.chance import RARE
from shardlab.keys.fields import field_value
from shardlab.keys.order import sort_key
from shardlab.keys.ranges import named_fields
from shardlab.keys.shard_key import ShardKey
from shardlab.workload.operation import Operation
from shardlab.workload.refusals import MERGE_REMEDY
from shardlab.workload.routing import Routing, routed_filter
from shardlab.workload.stand_ins import replaced
from shardlab.workload.updates import has_equality


def narrowing(part: Operation, key: ShardKey, sampled: Sampled) -> str:
    """For an operation or a join that asks every shard. Empty if no change to it would help."""
    schema = sampled.schema
    query, first = replaced(routed_filter(part), lambda _: 0), key.fields[0]
    collation = part.collation or schema.collation
    if "$text" in query:
        return ""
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
    if not _stays_within(part, first, sampled):
        return ""
    if part.via == "lookup":
        return (
            f"Join on {first} too: pass it in `let`, and compare it with $eq in the pipeline's first $match."
        )
    if part.via == "graphLookup":
        return f"Add {first} to restrictSearchWithMatch, if one search stays within one {first}."
    forced = ""
    if schema.binding_indexes and len(key.parts) == 1:
        forced = f" The unique index {schema.binding_indexes[0].name} is what forces this key."
    return (
        f"Add {first} to the filter. If the caller lacks it, store it where the caller can read it first, "
        f"such as in a parent document.{forced}"
    )


def _stays_within(operation: Operation, field: str, sampled: Sampled) -> bool:
    """Whether the documents that one such operation finds all have one value of the field.

    Only then can the field be added to its filter. A list of one store's shipments has many values of _id.
    """
    query = routed_filter(operation)
    given = [name for name in named_fields(replaced(query, lambda _: 0)) if has_equality(query, name)]
    if not given or sampled.sample is None:
        return False
    found = defaultdict(set)
    for document in sampled.sample.overview():
        found[sort_key([field_value(document, name) for name in given])].add(
            sort_key(field_value(document, field))
        )
    return sum(len(values) > 1 for values in found.values()) <= RARE * len(found)


def cure(part: Operation, key: ShardKey, routing: Routing) -> str:
    """For an operation, a join or an output that MongoDB refuses."""
    whole = " and ".join(key.fields)
    if part.via == "out":
        return f"Use $merge, or leave {part.collection} unsharded."
    if part.via == "merge":
        return f"{MERGE_REMEDY[0].upper()}{MERGE_REMEDY[1:]}."
    if part.kind == "insert":
        return f"Give {whole} one plain value, or pin another key with --key."
    if "filemd5" in part.options:
        return "Work the checksum out in the application, when it uploads the file."
    if part.kind == "distinct":
        return "Use a pipeline with $group in its place."
    if part.via:
        return "Read the joined collection with a query of its own, or upgrade to 8.0."
    if part.multi and routing.changes_key != "no":
        return (
            f"Update one document at a time, with {whole} in the filter, as a retryable write or in a "
            "transaction."
        )
    if part.upsert and "_id" in key.fields and not has_equality(part.filter, "_id"):
        return f"Make each document's _id from the filter's values, and put {whole} in the filter."
    missing = " and ".join(each for each in key.fields if not has_equality(part.filter, each))
    return f"Add {missing} to the filter{', or upgrade to 8.0' * bool(routing.refusal and not part.multi)}."
