"""The collections of a file that `capture` wrote."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from shardlab.advisor.inputs.collections import Sampled, Scratch, Source
from shardlab.advisor.inputs.sample import DocumentStream
from shardlab.common.connections import Namespace
from shardlab.keys.shard_key import ShardKey
from shardlab.progress import Progress
from shardlab.sharding.plan_file import Together
from shardlab.workload.capture_file import CaptureFile


class CaptureSource(Source):
    def __init__(self, path: Path, database: str | None) -> None:
        self._file = CaptureFile(path)
        manifest = self._file.manifest
        self._captured = {collection.name: collection for collection in manifest.collections}
        schemas = {Namespace.parse(name): captured.schema for name, captured in self._captured.items()}
        super().__init__(path.name, schemas, database)
        self.version, self.whereabouts = manifest.version, manifest.whereabouts

    def sample(
        self, total: int, stack: ExitStack, scratch: Scratch, progress: Progress
    ) -> dict[str, Sampled]:
        return {
            name: replace(sampled, touched=list(self._file.documents(self._captured[name].touched)))
            for name, sampled in super().sample(total, stack, scratch, progress).items()
        }

    def _streams(
        self, names: list[str], most: int, scratch: Scratch, progress: Progress
    ) -> Iterator[tuple[str, DocumentStream, int | None]]:
        keys, _ = self.present()
        for name in names:
            if (captured := self._captured[name]).sample:
                stream = DocumentStream(
                    name,
                    self._file.documents(captured.sample),
                    most,
                    captured.documents,
                    schema=captured.schema,
                    current_key=keys.get(name),
                    repeats_ids=captured.repeats_ids,
                    order_by=captured.schema.time_field,
                    buckets=captured.buckets,
                    stored="storage" if captured.is_in_stored_order else None,
                )
                yield name, stream, captured.bytes

    def present(self) -> tuple[dict[str, ShardKey], list[Together]]:
        keys = {name: ShardKey.parse(key) for name in self.schemas if (key := self._captured[name].key)}
        return keys, [group for group in self._file.manifest.together if keys.keys() >= {*group.collections}]
