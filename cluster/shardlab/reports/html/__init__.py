"""Reports as self-contained pages: no script, and nothing fetched."""

from shardlab.reports.html.comparison import write_comparison

__all__ = ["write_comparison"]
