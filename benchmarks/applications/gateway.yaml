# The small collections are sharded for their work, and the archive for its size.
collections:
  gateway.keys: {key: "secret:hashed"}
  gateway.usage: {key: "consumer:hashed"}
  gateway.archive: {key: "consumer:hashed,at:1"}
