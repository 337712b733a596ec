"""What a benchmark found."""

from statistics import median

import msgspec
from rich.console import Group, RenderableType

from shardlab.reports.terminal import plain, table


class Target(msgspec.Struct):
    name: str
    measured: float
    at_most: float


class Figures(msgspec.Struct):
    title: str
    # Every run's value, by contender and then by measure.
    values: dict[str, dict[str, list[float]]] = {}
    targets: list[Target] = []

    def record(self, contender: str, measures: dict[str, float]) -> None:
        for measure, value in measures.items():
            self.values.setdefault(contender, {}).setdefault(measure, []).append(value)

    def median(self, contender: str, measure: str) -> float:
        return median(self.values[contender][measure])

    def hold(self, contender: str, measure: str, *, at_most: float) -> None:
        self.targets.append(Target(f"{contender}, {measure}", self.median(contender, measure), at_most))

    def compare(self, contender: str, measure: str, peers: list[str], *, at_most: float) -> None:
        """Hold a contender against the best of its peers."""
        best = min(peers, key=lambda peer: self.median(peer, measure))
        ratio = self.median(contender, measure) / self.median(best, measure)
        self.targets.append(Target(f"{measure}: {contender} / {best}", ratio, at_most))


def tables_view(parts: list[Figures]) -> RenderableType:
    return Group(*(piece for figures in parts for piece in _pieces(figures)))


def _pieces(figures: Figures) -> list[RenderableType]:
    measures = list(dict.fromkeys(measure for row in figures.values.values() for measure in row))
    rows = table("median (range)", *(f">{measure}" for measure in measures))
    for contender, row in figures.values.items():
        rows.add_row(contender, *(_spread(row.get(measure, [])) for measure in measures))
    verdicts = [
        plain(
            f"{'met   ' if target.measured <= target.at_most else 'MISSED'} {target.name} = "
            f"{_number(target.measured)}, at most {target.at_most:g}"
        )
        for target in figures.targets
    ]
    return [plain(figures.title, "bold"), rows, *verdicts, ""]


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return "".join(map(_number, values))
    return f"{_number(median(values))} ({_number(min(values))}–{_number(max(values))})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
