format: 1
name: monotonic-id
lesson: >-
  ObjectIds rise, so a ranged _id sends every insert to one shard and the balancer must keep
  migrating them away. A hashed _id spreads the inserts and needs no migration.
collection: monotonic_id.events
chunk_size_mb: 1
fresh_share: 0.6
rebalance: true

documents: 6000
fields:
  _id: {type: objectid}
  body: {type: padding, bytes: 1600}

keys:
  ranged: _id:1
  hashed: _id:hashed

queries:
  - name: by id
    filter: {_id: {$sample: _id}}
