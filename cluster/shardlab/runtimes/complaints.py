"""Which options mongod and mongos know, asked of the programs themselves."""

import re
from collections.abc import Callable

from shardlab.topology.options import Complaints, Option

# No server knows it, and it is looked at last. So the program reads all other options, and never starts.
_LAST = "~"
_UNKNOWN = re.compile(r"(?:Unknown --setParameter|unrecognised option) '([^'=]+)[^']*'")


def complaints_of(output_of: Callable[[list[str]], str]) -> Complaints:
    """`output_of` runs a command line to its end."""

    def complaints(program: str, options: list[Option]) -> dict[str, str]:
        left, found = {option.name: option for option in options}, dict[str, str]()
        while True:
            words = [
                f"--setParameter={option}" if option.is_parameter else str(option) for option in left.values()
            ]
            unknown = _UNKNOWN.search(output_of([program, *words, f"--setParameter={_LAST}=1"]))
            if not unknown or not left.pop(unknown[1], None):
                return found
            found[unknown[1]] = unknown[0]

    return complaints
