format: 1
name: accounts
lesson: >-
  Ranged and hashed keys both target a look-up by the key. Only the ranged one targets a range,
  and a query without the key goes to every shard under either.
collection: accounts.users

documents: 10000
fields:
  username: {type: text, length: 10}
  email: {type: sequence, prefix: address-}
  created: {type: clock, step: 60}

keys:
  users: username:1
  users_hashed: username:hashed
indexes: [email]

queries:
  - name: point
    weight: 6
    filter: {username: {$sample: username}}
  - name: range
    weight: 3
    filter: {username: {$gte: ba, $lt: bd}}
    sort: {username: 1}
  - name: keyless
    filter: {email: {$sample: email}}
