"""The free disk that a copy of a collection needs."""


def resharding_bytes_per_shard(storage_bytes: int, index_bytes: int, shards: int) -> int:
    """MongoDB's manual: twice the collection and its indexes, shared among the shards that receive them."""
    return -(-2 * (storage_bytes + index_bytes) // shards)
