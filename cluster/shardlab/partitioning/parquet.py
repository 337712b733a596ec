"""Raw BSON batches, written as Parquet."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from shardlab.partitioning.arrow_batches import RESCUE_COLUMN, BatchBuilder
from shardlab.partitioning.export_formats import Written
from shardlab.progress import Advance


def write_parquet(schema: pa.Schema, batches: Iterable[bytes], path: Path, advance: Advance) -> Written:
    builder = BatchBuilder(schema, inferred=True)
    documents = rescued = 0
    with ParquetWriter(path, schema) as file:
        for rows in map(builder.build, batches):
            file.write_batch(rows)
            documents += rows.num_rows
            rescued += rows.num_rows - rows.column(RESCUE_COLUMN).null_count
            advance(rows.num_rows)
    return Written(documents, rescued)
