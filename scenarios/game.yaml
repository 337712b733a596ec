format: 1
name: game
lesson: >-
  A collection that already holds data needs an index on the key before it can be sharded.
  It starts as one chunk on one shard, and the balancer then spreads it.
collection: game.records
chunk_size_mb: 1
populated: true
placement: balancer

documents: 10000
fields:
  user_id: {type: uniform, min: 1, max: 2000}
  score: {type: uniform, min: 0, max: 100000}
  played: {type: clock, step: 2}
  replay: {type: padding, bytes: 1300}

keys:
  records: user_id:hashed

queries:
  - name: a player's games
    filter: {user_id: {$sample: user_id}}
