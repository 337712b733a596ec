"""Curves by the number of shards, against the ideal. Both axes double, so the ideal is straight."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup

from shardlab.advisor.results import ScalePoint
from shardlab.reports.html.charts import chart_options, chart_text, inline_svg

Figure = Literal["speedup", "peak_writes", "busiest_reads", "busiest_storage"]
Curves = Mapping[str, Mapping[int, float]]  # By label, and then by the number of shards.


def scaling_chart(
    curves: Mapping[str, Sequence[ScalePoint]], figure: Figure, first_colour: int = 0
) -> Markup:
    lines = {
        label: {point.shards: getattr(point, figure) for point in points} for label, points in curves.items()
    }
    if figure == "speedup":
        return speedup_chart(lines, first_colour)
    description = "The busiest shard's share, by the number of shards"
    powers = range(-6, 1)  # From 1/64, which is the ideal share on the most shards, to 1.
    return _chart(lines, powers, lambda shards: 1 / shards, "{:.0%}".format, description, first_colour)


def speedup_chart(curves: Curves, first_colour: int = 0, one_server: float = 1) -> Markup:
    """`one_server` is the speed-up without shards, from which the ideal line starts."""
    factors = [factor for points in curves.values() for factor in points.values() if factor]
    lowest, highest = (
        min([1, *factors]),
        max([64 * one_server, *factors]),
    )  # The ideal line runs to 64 shards.
    powers = range(math.floor(math.log2(lowest)), math.ceil(math.log2(highest)) + 1)
    description = "Times the load of one server, by the number of shards"

    def spell(factor: float) -> str:
        return f"{factor:.0f}×" if factor >= 100 else f"{factor:.3g}×"

    return _chart(curves, powers, lambda shards: shards * one_server, spell, description, first_colour)


def _chart(
    curves: Curves,
    powers: range,
    ideal: Callable[[int], float],
    spell: Callable[[float], str],
    description: str,
    first_colour: int,
) -> Markup:
    """The vertical axis is marked at 2 to the `powers`.

    The nth curve has the nth colour after `first_colour`, and a break wherever it has no figure.
    """
    counts = sorted({shards for points in curves.values() for shards in points})
    chart = pygal.XY(
        **chart_options(
            height=220,
            margin_right=14,
            dots_size=2.5,
            allow_interruptions=True,
            range=(powers[0] - 0.2, powers[-1] + 0.2),
            x_labels=[{"value": power, "label": str(2**power)} for power in range(1, 7)],
            y_labels=[{"value": power, "label": spell(2**power)} for power in powers],
        )
    )

    def point(label: str, shards: int, value: float | None) -> dict[str, object]:
        tooltip = chart_text(f"{label}: {spell(value or 0)} on {shards} shards")
        return {"value": (math.log2(shards), math.log2(value) if value else None), "tooltip": tooltip}

    for label, points in curves.items():
        chart.add(chart_text(label), [point(label, shards, points.get(shards)) for shards in counts])
    chart.add("ideal", [point("ideal", shards, ideal(shards)) for shards in counts], show_dots=False)
    colours = [*(f"color-{first_colour + place}" for place in range(len(curves))), "ideal"]
    return inline_svg(chart, description, colours)
