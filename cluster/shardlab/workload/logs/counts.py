"""What is added up for one shape."""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from shardlab.common.reservoir import Reservoir
from shardlab.workload.comments import as_label
from shardlab.workload.field_paths import masked_words
from shardlab.workload.logs.examples import unpacked
from shardlab.workload.operation import Effort, Shape

_LABELS_SHOWN = 5
_LABELS_COUNTED = 20


class Labels(dict[str, int]):
    """The frequent ones among any number. The rarer half makes room, so a count may be too low."""

    __slots__ = ()

    def add(self, label: str, count: int = 1) -> None:
        self[label] = self.get(label, 0) + count
        if len(self) > _LABELS_COUNTED:
            for rare in sorted(self, key=self.__getitem__)[: _LABELS_COUNTED // 2]:
                del self[rare]

    def most_frequent(self, at_least: float = 0) -> list[str]:
        frequent = [label for label in self if label and self[label] >= at_least]
        frequent.sort(key=lambda label: (-self[label], label))
        return list(dict.fromkeys(masked_words(as_label(label)) for label in frequent))[:_LABELS_SHOWN]


@dataclass(slots=True, eq=False)
class Count:
    shape: Shape  # With its first example, and the effort so far.
    sample: Reservoir[bytes]
    size: int  # Of that example, in bytes.
    count: int = 0
    documents: int = 0
    routed: int = 0  # Operations whose effort only shards tell.
    has_parts: bool = False  # Whether any shard or later batch has told of effort.
    commented: int = 0
    applications: Labels = field(default_factory=Labels)
    comments: Labels = field(default_factory=Labels)
    # From $queryStats, by counter. They tell of operations that a log may hold too.
    counters: dict[str, Effort] = field(default_factory=dict)

    @property
    def operations(self) -> int:
        return max(self.count, sum(counter.operations for counter in self.counters.values()))

    def merge(self, other: "Count") -> None:
        """All but the sample."""
        self.count += other.count
        self.documents += other.documents
        self.routed += other.routed
        self.has_parts |= other.has_parts
        self.commented += other.commented
        self.counters |= other.counters
        self.shape.effort.add(other.shape.effort)
        for labels, more in ((self.applications, other.applications), (self.comments, other.comments)):
            for label, count in more.items():
                labels.add(label, count)

    def finished(self, name_for: Callable[[str], str]) -> Shape:
        examples = [one for kept in self.sample.items() for one in unpacked(kept, name_for)]
        effort, counted = replace(self.shape.effort), Effort()
        effort.operations += self.routed * self.has_parts
        for counter in self.counters.values():
            counted.add(counter)
        if not effort.operations:
            effort = counted if counted != Effort(operations=counted.operations) else Effort()
        # A place in the code repeats. A trace id does not, or only within its one request.
        repeats = 1 if self.commented == 1 else max(2, self.commented / (2 * _LABELS_COUNTED))
        return replace(
            self.shape,
            count=self.operations,
            documents=self.documents,
            examples=examples or self.shape.examples,
            has_values=bool(examples) or self.shape.has_values,
            effort=effort,
            applications=self.applications.most_frequent(),
            comments=self.comments.most_frequent(repeats),
        )
