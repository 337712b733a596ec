"""Names outside ASCII, in a locale that has no other letters."""

import json

from support import succeeds

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_a_name_can_be_given_and_shown(lab, client):
    name, on_lab = "größe_😀.maß", ("--name", "shared")
    try:
        succeeds("shard", "--collection", name, "--key", "höhe:hashed", *on_lab, env=ASCII)
        assert client.config.collections.find_one({"_id": name})["key"] == {"höhe": "hashed"}
        assert r"gr\xf6\xdfe" in succeeds("status", *on_lab, env=ASCII)
        assert name in str(json.loads(succeeds("status", *on_lab, "--json", env=ASCII)))
    finally:
        client.drop_database(name.partition(".")[0])
