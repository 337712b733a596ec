"""A comparison of shard keys, and the list of scenarios, in the terminal."""

from collections.abc import Iterator, Mapping

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from shardlab.advisor.inputs.goal import MOST_SHARDS
from shardlab.advisor.results import Candidate, Comparison, Listed, QueryCost, ScalePoint
from shardlab.common.wording import printable, size
from shardlab.errors import run_hint
from shardlab.reports.terminal import plain, table

_RATING_STYLES = {"good": "green", "fair": "yellow", "poor": "red", "impossible": "red"}
_MARKS = {"problem": ("✗", "red"), "warning": ("!", "yellow"), "note": ("-", "dim")}
_MOST_SHARES_LISTED = 4


def scenarios_view(scenarios: list[Listed]) -> RenderableType:
    listing = table("Scenario", "Lesson")
    listing.columns[0].no_wrap = True
    for scenario in scenarios:
        listing.add_row(plain(scenario.name, "bold"), plain(scenario.lesson))
    return Group(
        listing, "", plain(f"Run one, or a YAML file of your own: {run_hint('scenario NAME')}", "dim")
    )


def comparison_view(result: Comparison, *, details: bool = False) -> RenderableType:
    """The verdict and the table of keys fill the first screen. The evidence follows."""
    tried = [candidate for candidate in result.candidates if candidate.rating != "impossible"]
    heading = (
        f"{result.title}: {result.documents:,} documents on {len(result.shards)} shards, "
        f"MongoDB {result.server_version}"
    )
    notes = [*result.notes, *_where(tried)] if details else _where(tried)
    sections = [
        _verdict(result),
        _summary(result),
        # A scenario's lesson is often in what its queries cost.
        *(_queries(tried, result.for_shards) if details or result.lesson else ()),
        _zones(tried),
        _projection(result, tried),
        _expectations(result),
        _values(tried) if details else None,
        _findings(result) if details else None,
        Group(
            plain(heading if details else f"{heading}. --details tells how it was judged.", "dim"),
            _bullets(notes, "dim"),
        ),
    ]
    parts: list[RenderableType] = []
    for section in sections:
        if section is not None:
            parts += ["", section] if parts else [section]
    return Group(*parts)


def reached_text(shares: Mapping[int, float]) -> str:
    """As in `1 (75%), 2 to 4 (25%)`."""
    counts = sorted(shares)
    if len(counts) == 1:
        return str(counts[0])
    groups = [[count] for count in counts] if len(counts) <= 3 else [counts[:1], counts[1:-1], counts[-1:]]
    texts = []
    for group in groups:
        span = f"{group[0]} to {group[-1]}" if len(group) > 1 else str(group[0])
        texts.append(f"{span} ({sum(shares[count] for count in group):.0%})")
    return ", ".join(texts)


def commands_text(result: Comparison) -> str:
    """Plain text, since a command that was wrapped to fit the screen would break when pasted."""
    step = result.commands[0]
    to_what = " to your own data, and not to these trials" if result.lesson else ""
    where = ", in mongosh" if step.language == "mongosh" else ""
    return f"\nTo apply it{to_what}{where}:\n{printable(step.text)}"


def _summary(result: Comparison) -> RenderableType:
    balanced = any(candidate.migrations is not None for candidate in result.candidates)
    modelled = (
        ">Speed-\nup",
        ">Busiest\nshard's\nwrites",
        ">Shards\nper query",
        ">Useful\nshards",
        ">Jumbo\nat size",
    )
    headings = ["Key", "Rating", *modelled, "Measured\nwrites,\nby shard"]
    if balanced:
        headings.append(">Migrations")
    rows = table(*headings)
    for candidate in (*result.candidates, *result.alternatives):
        cells = [plain(candidate.label, "bold"), plain(candidate.rating, _RATING_STYLES[candidate.rating])]
        point = next((point for point in candidate.scale if point.shards == result.for_shards), None)
        if point is not None:  # An impossible key has no figures.
            cells += [*map(plain, _modelled_cells(candidate, point)), _shares(candidate.fresh_writes)]
            if balanced:
                cells.append(plain(candidate.migrations))
        rows.add_row(*cells)
    scope = f"Modelled for {result.for_shards} shards and {size(result.size_bytes)}"
    return _titled(scope, rows)


def _modelled_cells(candidate: Candidate, point: ScalePoint) -> list[str]:
    reach = f"{point.shards_per_read:.1f}" if candidate.reach else ""
    useful = f"{MOST_SHARDS}+" if candidate.useful_shards == MOST_SHARDS else str(candidate.useful_shards)
    limit = candidate.first_limit
    jumbo = size(limit.bytes or 0) if limit and limit.kind == "jumbo" else ""
    return [f"{point.speedup:.1f}", f"{point.peak_writes:.0%}", reach, useful, jumbo]


def _values(tried: list[Candidate]) -> Table | None:
    values = table("Key", ">Cardinality", "Top value", ">Its share", ">Monotonicity", "Storage")
    for candidate in tried:
        if profile := candidate.profile:
            shares = f"{profile.top_share:.1%}", f"{profile.monotonicity:z.2f}"
            cells = candidate.label, f"{profile.cardinality:,}", profile.top_value, *shares
            values.add_row(*map(plain, cells), _shares(candidate.stored_bytes))
    return values if values.rows else None


def _shares(counts: Mapping[str, int]) -> Text:
    total = sum(counts.values()) or 1
    if len(counts) > _MOST_SHARES_LISTED:
        text = f"{min(counts.values()) / total:.0%} to {max(counts.values()) / total:.0%}"
    else:
        text = "/".join(f"{100 * count / total:.0f}" for count in counts.values()) + "%"
    return Text(text)


def _queries(tried: list[Candidate], for_shards: int) -> Iterator[RenderableType]:
    for costs in by_query(tried):
        rows = table(
            "Key",
            "Routing",
            ">Shards",
            ">Examined",
            ">Returned",
            "Sort",
            f"Of {for_shards} shards (modelled)",
        )
        for candidate, cost in costs:
            reach = (
                reached_text(modelled.shares) for modelled in candidate.reach if modelled.name == cost.title
            )
            rows.add_row(plain(candidate.label), *_cost(cost), next(reach, ""))
        yield _titled(f"{cost.name} ({cost.weight:.0%} of the workload)", rows)


def by_query(candidates: list[Candidate]) -> list[list[tuple[Candidate, QueryCost]]]:
    """For each query, its cost under each key."""
    groups: dict[tuple[int, str], list[tuple[Candidate, QueryCost]]] = {}
    for candidate in candidates:
        for index, cost in enumerate(candidate.queries):
            groups.setdefault((index, cost.name), []).append((candidate, cost))
    return list(groups.values())


def _cost(query: QueryCost) -> list[Text]:
    routing = plain("targeted") if query.targeted else plain("scatter", "red")
    return [
        plain("refused", "red") if query.refusal else routing,
        *(plain(f"{count:,}") for count in (query.shards, query.docs_examined, query.returned)),
        plain("in memory" if query.in_memory_sort else "", "yellow"),
    ]


def _zones(tried: list[Candidate]) -> Table | None:
    zones = table("Key", "Zone", "Shards", ">Documents", ">Misplaced")
    for candidate in tried:
        for zone in candidate.zones:
            cells = (candidate.label, zone.zone, ", ".join(zone.shards), f"{zone.documents:,}")
            zones.add_row(*map(plain, cells), plain(f"{zone.misplaced:,}", "red" if zone.misplaced else ""))
    return zones if zones.rows else None


def _projection(result: Comparison, tried: list[Candidate]) -> RenderableType | None:
    if result.projection is None or not tried:
        return None
    projected = table("Key", "Writes a second, by shard", f"One {result.projection.field} outgrows a chunk")
    for candidate in tried:
        if candidate.projection:
            rates = " / ".join(f"{rate:,.0f}" for rate in candidate.projection.writes_per_second.values())
            days = candidate.projection.days_to_outgrow_chunk
            outgrows = "never: the key splits it" if days is None else f"in {days:,.1f} days"
            projected.add_row(plain(candidate.label), plain(rates), plain(outgrows))
    return Group(plain(result.projection.label, "italic"), projected)


def _findings(result: Comparison) -> RenderableType | None:
    """The findings that the verdict's reasons do not already give."""
    parts = []
    for candidate in result.candidates:
        marked = [
            (plain(*_MARKS[finding.severity]), plain(finding.text))
            for finding in candidate.finding_details
            if not any(finding.text in reason for reason in result.reasons)
        ]
        parts += [_titled(candidate.label, _hanging(marked))] if marked else []
    return Group(*parts) if parts else None


def _where(tried: list[Candidate]) -> list[str]:
    if not (tried and tried[0].collection):
        return []
    return [f"Left to explore: {', '.join(str(candidate.collection) for candidate in tried)}."]


def _verdict(result: Comparison) -> RenderableType:
    return Group(
        plain(result.verdict, "bold green" if result.recommended else "bold red"), _bullets(result.reasons)
    )


def _expectations(result: Comparison) -> RenderableType | None:
    marked = [
        (
            plain("✓", "green") if outcome.met else plain("✗", "red"),
            plain(f"{outcome.expected}: found {outcome.found}"),
        )
        for outcome in result.expectations
    ]
    return _titled("Expectations", _hanging(marked)) if marked else None


def _titled(title: str, body: RenderableType) -> RenderableType:
    return Group(plain(title, "bold"), body)


def _bullets(texts: list[str], style: str = "") -> Table:
    return _hanging([(plain("-", style), plain(text, style)) for text in texts])


def _hanging(rows: list[tuple[Text, Text]]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid
