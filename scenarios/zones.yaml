format: 1
name: zones
lesson: >-
  Zones pin ranges of the key to shards, so a key that starts with the region keeps every document
  in its region. A key without the region cannot.
collection: zones.customers

documents: 6000
fields:
  region: {type: choice, values: [EU, US, CA], weights: [5, 4, 1]}
  customer: {type: uuid}

keys:
  by_region_customer: region:1,customer:1
  by_customer_hash: customer:hashed

zones:
  - {name: europe, shards: [shard1], match: {region: EU}}
  - {name: united-states, shards: [shard2], match: {region: US}}
  - {name: canada, shards: [shard2], match: {region: CA}}

queries:
  - name: one customer
    filter: {region: {$sample: region}, customer: {$sample: customer}}
