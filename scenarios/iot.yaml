format: 1
name: iot
lesson: >-
  For device logs read one device at a time, a compound key spreads the writes and targets the reads.
  Time alone makes a hot shard, hashed time scatters, and a hashed device grows a jumbo chunk.
collection: iot.logs
chunk_size_mb: 1  # A scale model: production's chunks are 128 MB.

# 400 devices, each reporting every 10 s.
documents: 16000
fields:
  deviceId: {type: sequence, cycle: 400, prefix: device-, digits: 4}
  timestamp: {type: clock, start: 2025-01-01, step: 0.025}
  level: {type: choice, values: [info, warning, error], weights: [90, 8, 2]}
  reading:
    type: nested
    fields:
      temperature: {type: uniform, min: 15.0, max: 30.0}
      battery: {type: uniform, min: 0, max: 100}
  message: {type: padding, bytes: 700}

# One device was logging long before the others.
backlog:
  documents: 2800
  fields:
    deviceId: {type: constant, value: device-0200}
    timestamp: {type: clock, until: 2025-01-01, step: 10}

keys:
  by_device_time: deviceId:1,timestamp:1
  by_time: timestamp:1
  by_time_hash: timestamp:hashed
  by_device_hash: deviceId:hashed

queries:
  - name: device window
    weight: 4
    filter:
      deviceId: {$sample: deviceId}
      timestamp: {$gte: {$sample: timestamp}, $lt: {$sample: timestamp, plus: 100}}
    sort: {timestamp: 1}
  - name: device history
    filter: {deviceId: {$sample: deviceId}}
    sort: {timestamp: 1}

projection: {field: deviceId, count: 1000000, every: 10}
