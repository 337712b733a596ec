"""Operations that succeed on a sharded cluster, but answer otherwise than on a replica set."""
