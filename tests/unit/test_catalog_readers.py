"""The config servers' catalog changes between versions, so few modules may know its form."""

import re

from support import ROOT

PACKAGE = ROOT / "cluster/shardlab"
USE = re.compile(r"""\bconfig(\.|\[["'])(chunks|tags|collections)(["']\]|\.\w+\(|\))""")


def test_only_the_catalogs_own_modules_use_its_collections():
    users = {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if USE.search(path.read_text())}
    # `common` lies below `sharding`, and so cannot import it.
    below = {"common/changes/undoing.py"}
    assert users - below == {"sharding/catalog.py", "sharding/chunks.py", "sharding/zones.py"}
