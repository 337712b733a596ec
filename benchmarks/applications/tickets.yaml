# The missing index gains far more than the shards do.
collections:
  tickets.tickets: {key: "desk:1,number:1", indexes: ["reporter:1"]}
