"""MongoDB creates a collection that does not exist, so a misspelt name would be sharded without a word."""

from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches

from pymongo.errors import OperationFailure

from shardlab.common.connections import Client, Namespace
from shardlab.sharding.catalog import database_names

# One wrong letter in a name of four.
_SIMILARITY = 0.75


def near_name_warnings(client: Client, missing: Namespace, but: Collection[str] = ()) -> list[str]:
    """`but` names collections that the user plainly knows of."""
    databases = _near(missing.database, database_names(client))
    for database in sorted(databases, key=lambda name: name != missing.database):
        with suppress(OperationFailure):
            names = client[database].list_collection_names(authorizedCollections=True)
            for name in _near(
                missing.collection, [other for other in names if f"{database}.{other}" not in but]
            ):
                return [f"{missing} does not exist, but {database}.{name} does. Did you mean that one?"]
    return []


def _near(name: str, known: list[str]) -> list[str]:
    """The nearest first."""
    close = get_close_matches(name.lower(), {other.lower() for other in known}, cutoff=_SIMILARITY)
    return [other for lower in close for other in known if other.lower() == lower]
