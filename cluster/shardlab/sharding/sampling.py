"""Reading a user's documents: whatever dates they hold, and through a $sample stage."""

from typing import Any

from bson.codec_options import DatetimeConversion
from pymongo.errors import OperationFailure

from shardlab.common.connections import Document, Documents
from shardlab.keys.indexes import SIMPLE_COLLATION

_GAVE_UP = 28799  # $sample's random cursor met too many duplicates; another try usually works.


def sampled(documents: Documents, pipeline: list[Document], tries: int = 5, **options: Any) -> list[Document]:
    try:
        return list(documents.aggregate(pipeline, collation=SIMPLE_COLLATION, allowDiskUse=True, **options))
    except OperationFailure as error:
        if error.code != _GAVE_UP or tries == 1:
            raise
    return sampled(documents, pipeline, tries - 1, **options)


def with_any_date(documents: Documents) -> Documents:
    """A caller's own client may fail on a date after the year 9999."""
    options = documents.codec_options.with_options(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
    return documents.with_options(codec_options=options)
