format: 1
name: jumbo
lesson: >-
  One very frequent value becomes a jumbo chunk, which can be neither split nor moved.
  A second field in the key cures it.
collection: jumbo.orders
chunk_size_mb: 1

documents: 6000
fields:
  customer: {type: zipf, values: 2000, exponent: 1.5}  # The largest customer places 39% of orders.
  order: {type: uuid}
  items: {type: padding, bytes: 1400}

keys:
  by_customer: customer:1
  by_customer_order: customer:1,order:1

queries:
  - name: one order
    filter: {customer: {$sample: customer}, order: {$sample: order}}
