format: 1
name: datacenter
lesson: >-
  A key can use no more shards than it has values, so a data centre alone cannot spread.
  A second field with many values lifts the limit.
collection: datacenter.requests

documents: 6000
fields:
  datacenter: {type: choice, values: [ams, iad, sin], weights: [15, 75, 10]}
  host: {type: uniform, min: 1, max: 2000, prefix: host-, digits: 4}
  at: {type: clock, step: 0.1}

keys:
  by_datacenter: datacenter:1
  by_datacenter_host: datacenter:1,host:1

queries:
  - name: one host
    filter: {datacenter: {$sample: datacenter}, host: {$sample: host}}
