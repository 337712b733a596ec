"""An application's comments, which name the place in its code that sent an operation. Pure."""

from typing import Any

from shardlab.common.connections import Document

_MAX_CHARACTERS = 120
_CLAUSE_LISTS = ("$and", "$or", "$nor")


def as_label(given: object) -> str:
    """A comment may be any value. Only text is shown, and on one line."""
    return " ".join(given[:_MAX_CHARACTERS].split()) if type(given) is str else ""


def comment_in(query: Any) -> object:
    """A filter's $comment, or None."""
    if type(query) is not dict:
        return None
    if "$comment" in query:
        return query["$comment"]
    for name in _CLAUSE_LISTS:
        for clause in query.get(name, ()):
            if (found := comment_in(clause)) is not None:
                return found
    return None


def without_comment(query: Document) -> Document:
    if comment_in(query) is None:
        return query
    rest: Document = {}
    for name, value in query.items():
        if name in _CLAUSE_LISTS:
            # In an $and, a clause that held only the comment says nothing. In an $or, it matches all.
            clauses = [found for clause in value if (found := without_comment(clause)) or name != "$and"]
            rest |= {name: clauses} if clauses else {}
        elif name != "$comment":
            rest[name] = value
    return rest
