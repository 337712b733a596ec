"""MongoDB values as users type and read them."""

from typing import Any

from bson import json_util
from bson.errors import BSONError

from shardlab.errors import ShardlabError


def parse_document(text: str, what: str) -> dict[str, Any]:
    """Read one Extended JSON object. `what` names it in errors, as in "--query"."""
    try:
        document = json_util.loads(text)
    except (ValueError, TypeError, ArithmeticError, RecursionError, BSONError) as error:
        raise ShardlabError(
            f"{what} is not valid JSON: {error}. Put names in double quotes, as in '{{\"user_id\": 7}}'."
        ) from error
    if not isinstance(document, dict):
        raise ShardlabError(f"{what} must be a JSON object, as in '{{\"user_id\": 7}}', not {text}.")
    return document


def spell(value: object) -> str:
    """Relaxed Extended JSON on one line."""
    return json_util.dumps(value, json_options=json_util.RELAXED_JSON_OPTIONS, ensure_ascii=False)


def short_text(value: object, longest: int = 120) -> str:
    text = spell(value)
    return text if len(text) <= longest else text[: longest - 1] + "…"
