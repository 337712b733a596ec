"""The Spark source's options, which arrive as text under lower-case names."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from shardlab.common.connections import Document, Namespace
from shardlab.common.extended_json import parse_document
from shardlab.errors import ShardlabError
from shardlab.partitioning.arrow.schema import SCHEMA_SAMPLE
from shardlab.partitioning.partitions import Partitioner
from shardlab.partitioning.settings import PartitionSettings


class _Given(msgspec.Struct, forbid_unknown_fields=True):
    collection: str
    uri: str | None = None
    partitioner: Partitioner = PartitionSettings.partitioner
    key: str | None = None
    size_mb: float = PartitionSettings.size_mb
    samples_per_partition: int = PartitionSettings.samples_per_partition
    count: int | None = None
    query: str = "{}"
    schema_sample: int = SCHEMA_SAMPLE
    rescue: bool = False


@dataclass(frozen=True)
class SourceOptions:
    uri: str = field(repr=False)
    namespace: Namespace
    settings: PartitionSettings
    query: Document
    schema_sample: int
    rescue: bool

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> "SourceOptions":
        try:
            given = msgspec.convert(dict(options), _Given, strict=False)
        except msgspec.ValidationError as error:
            names = ", ".join(_Given.__struct_fields__)
            raise ShardlabError(f"Bad option for the shardlab source: {error}. It takes {names}.") from None
        if not (uri := given.uri or os.environ.get("MONGODB_URI")):
            raise ShardlabError("The shardlab source needs the option uri, or MONGODB_URI on the driver.")
        if given.schema_sample < 1:
            raise ShardlabError(f"schema_sample must be at least 1, not {given.schema_sample}.")
        return cls(
            uri=uri,
            namespace=Namespace.parse(given.collection),
            settings=PartitionSettings(
                given.partitioner, given.key, given.size_mb, given.samples_per_partition, given.count
            ),
            query=parse_document(given.query, "The option query"),
            schema_sample=given.schema_sample,
            rescue=given.rescue,
        )
