# yaml-language-server: $schema=../docs/scenario.schema.json
name: orders
lesson: A few large tenants place most orders, and every query names its tenant.
collection: shop.orders
documents: 10000
fields:
  tenant: {type: zipf, values: 300, exponent: 1.2, prefix: tenant-, digits: 3}
  order: {type: uuid}
  created: {type: clock, start: 2025-01-01, step: 30}
  status: {type: choice, values: [open, paid, shipped], weights: [1, 2, 7]}
  total: {type: uniform, min: 5.0, max: 500.0}
keys:
  - tenant:hashed
  - tenant:1,order:1
  - tenant:1,created:1
  - created:1
  - order:hashed
indexes:
  - tenant:1,created:-1
queries:
  - name: latest orders
    weight: 3
    filter: {tenant: {$sample: tenant}}
    sort: {created: -1}
    limit: 20
  - name: one order
    weight: 5
    filter: {tenant: {$sample: tenant}, order: {$sample: order}}
updates:
  - name: mark paid
    weight: 2
    filter: {tenant: {$sample: tenant}, order: {$sample: order}}
    update: {$set: {status: paid}}
expect:
  - recommended: tenant:1,order:1
  - {measure: shards, query: one order, max: 1}
