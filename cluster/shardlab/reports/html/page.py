"""The frame that every report shares. A page is a template that extends base.html."""

from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from shardlab.common.output_files import REPORT
from shardlab.common.wording import printable, size
from shardlab.errors import ShardlabError
from shardlab.progress import SILENT, Progress
from shardlab.reports.comparison import reached_text


def write_page(template: str, path: Path, progress: Progress = SILENT, /, **values: object) -> None:
    if path.is_dir():
        raise ShardlabError(f"Cannot write the report to {path}: it is a folder.")
    REPORT.write(path, _environment().get_template(template).render(values), progress)


def percent(share: float) -> str:
    """Rounded, but never to "none" or "all" when it is neither."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _visible(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shardlab.reports.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,.0f}".format,
        "percent": percent,
        "size": size,
        "reached": reached_text,
    }
    return environment
