"""A small database of plain collections and views, as `mongodump --archive --gzip` would write it."""

import gzip
from collections.abc import Iterable
from typing import cast

import bson
from bson import json_util
from fastcrc import crc64
from pymongo.database import Database

from shardlab.common.connections import Document
from shardlab.data.readers.dump_archive import END_OF_BLOCK, MAGIC


def archive_of(database: Database[Document]) -> bytes:
    version = database.client.server_info()["version"]
    header = {"concurrent_collections": 1, "version": "0.1", "server_version": version, "tool_version": ""}
    descriptions, blocks = [], []
    for listed in sorted(database.list_collections(), key=lambda listed: listed["name"]):
        if listed["name"].startswith("system."):
            continue
        collection, has_data = database[listed["name"]], listed["type"] == "collection"
        named = {"db": database.name, "collection": collection.name}
        metadata = {
            "options": listed["options"],
            "indexes": list(collection.list_indexes()) if has_data else [],
            "collectionName": collection.name,
            "type": listed["type"],
        }
        text = json_util.dumps(metadata, json_options=json_util.CANONICAL_JSON_OPTIONS)
        descriptions.append(bson.encode(named | {"metadata": text, "size": 0, "type": listed["type"]}))
        documents = b"".join(cast("Iterable[bytes]", collection.find_raw_batches())) if has_data else b""
        if documents:
            blocks += [bson.encode(named | {"EOF": False, "CRC": bson.Int64(0)}), documents, END_OF_BLOCK]
        signed = int.from_bytes(crc64.xz(documents).to_bytes(8), signed=True)
        blocks += [bson.encode(named | {"EOF": True, "CRC": bson.Int64(signed)}), END_OF_BLOCK]
    return gzip.compress(b"".join([MAGIC, bson.encode(header), *descriptions, END_OF_BLOCK, *blocks]), 6)
