"""Charts as inline SVG. pygal lays them out; style.css colours them, series N as .color-N."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup
from pygal.style import Style  # type: ignore[import-untyped]

from shardlab.common.wording import printable

_FOR_PYGALS_SCRIPT = ("defs", "desc", "script", "style")
_FLAGGED = "stroke: var(--poor); stroke-width: 2.5"
_NOT_IN_XML = dict.fromkeys([*range(0xD800, 0xE000), 0xFFFE, 0xFFFF], "\ufffd")


class Bar(NamedTuple):
    value: float
    tooltip: str
    flagged: bool = False


def chart_options(**overrides: Any) -> dict[str, Any]:
    """The house options for any pygal chart. The size suits a card, and stays legible on a phone."""
    options = {
        "width": 360,
        "height": 170,
        "margin": 6,
        "margin_top": 10,
        "spacing": 6,
        "min_scale": 2,
        "max_scale": 4,
        "show_legend": False,  # The `legend` macro wraps on a narrow page, and pygal's does not.
        "truncate_label": -1,
        "no_data_text": "Nothing to show",
        "style": Style(label_font_size=11, major_label_font_size=11),
        "js": (),
        "css": (),
    }
    return options | overrides


def chart_text(text: str) -> str:
    """Pass any user's text through this on its way into a chart: XML cannot hold every character."""
    return printable(text).translate(_NOT_IN_XML)


def inline_svg(chart: Any, description: str, colours: Sequence[str] = ()) -> Markup:
    """A pygal chart with no script, style or address. `description` is what a screen reader says.

    `colours` holds a class for each series, in place of the one for its number.
    """
    svg = ElementTree.fromstring(chart.render())
    for element in svg.iter():
        element.tag = element.tag.rpartition("}")[2]
        if colours and (series := re.fullmatch(r"series serie-(\d+) color-\d+", element.get("class", ""))):
            element.set("class", f"series {colours[int(series[1])]}")
    svg[:] = [child for child in svg if child.tag != "title"]
    for element in list(svg.iter()):
        element[:] = [child for child in element if _is_drawn(child)]
    svg.attrib = {
        "class": "chart",
        "viewBox": svg.attrib["viewBox"],
        "role": "img",
        "aria-label": chart_text(description),
    }
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def stacked_bars(
    series: Mapping[str, Sequence[Bar | None]],
    description: str,
    *,
    spell: Callable[[float], str] = "{:,.0f}".format,
    **options: Any,
) -> Markup:
    """A column for each position, with a part for each series that has a bar there."""
    chart = pygal.StackedBar(**chart_options(value_formatter=spell, **options))
    for name, bars in series.items():
        chart.add(chart_text(name), [bar and _point(bar) for bar in bars])
    return inline_svg(chart, description)


def _is_drawn(element: ElementTree.Element) -> bool:
    classes = element.get("class", "").split()
    if "bar" in classes:
        return all(float(rect.attrib["height"]) for rect in element.iter("rect"))
    return element.tag not in _FOR_PYGALS_SCRIPT and "tooltip-overlay" not in classes


def _point(bar: Bar) -> dict[str, object]:
    point: dict[str, object] = {"value": bar.value, "tooltip": chart_text(bar.tooltip)}
    return point | {"style": _FLAGGED} if bar.flagged else point
