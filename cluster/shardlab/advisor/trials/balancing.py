"""Keeping the balancer off a trial's collection, and letting it in when it is the subject."""

from collections.abc import Callable
from contextlib import ExitStack

from shardlab.advisor.trials.context import TrialContext
from shardlab.common.connections import Namespace
from shardlab.common.waiting import wait_until
from shardlab.errors import DeadlineError
from shardlab.sharding.balancer import is_balanced, migrations_paused
from shardlab.sharding.chunks import Chunk, list_chunks
from shardlab.sharding.zones import add_shard_to_zone, pin_range

_BALANCE_SECONDS = 180
_FLAG_SECONDS = 45


class BalancerGate:
    """Touches only this collection's own settings, never the balancer's switch."""

    def __init__(self, context: TrialContext, namespace: Namespace) -> None:
        self._context, self._client, self._namespace = context, context.client, namespace
        self._pause = ExitStack()
        self._earlier_migrations = self._logged_migrations()
        self.has_balanced = False

    def close(self) -> None:
        self._pause.enter_context(migrations_paused(self._client, self._namespace))

    def open(self) -> None:
        self._pause.close()

    def balance(self) -> None:
        if self._context.balancer_is_on:
            self.has_balanced = True
            self._open_until(lambda: is_balanced(self._client, self._namespace), "even out", _BALANCE_SECONDS)

    def try_to_move(self, chunks: list[Chunk]) -> None:
        """Only the balancer flags a chunk jumbo, once it fails to move it. A zone elsewhere makes it try."""
        for chunk in chunks:
            other = next(shard for shard in self._context.record.shards if shard != chunk.shard)
            zone = self._context.scratch.zone(f"jumbo-test:{other}")
            add_shard_to_zone(self._client, other, zone)
            pin_range(self._client, self._namespace, chunk.min, chunk.max, zone)

        def all_flagged_or_moved() -> bool:
            return not any(chunk in chunks for chunk in list_chunks(self._client, self._namespace))

        self._open_until(all_flagged_or_moved, "try the oversized chunks of", _FLAG_SECONDS)

    def migrations(self) -> int:
        """Those of this run, moves by hand included."""
        return self._logged_migrations() - self._earlier_migrations

    def _logged_migrations(self) -> int:
        entries = {"what": "moveChunk.commit", "ns": str(self._namespace)}
        return self._client.config.changelog.count_documents(entries)

    def _open_until(self, done: Callable[[], bool], job: str, seconds: int) -> None:
        self.open()
        what = f"the balancer to {job} {self._namespace}"
        try:
            wait_until(done, what, seconds=seconds, interval=0.25, check=self._context.check_running)
        except DeadlineError as error:
            self._context.record.notes.append(f"{error} It was measured as it stood.")
        self.close()
