# The textbook's key: even writes, one shard for a device, and a scan that all shards share.
collections:
  telemetry.readings: {key: "device:hashed,at:1"}
  telemetry.devices: {key: "_id:hashed"}
