# In this order the unique index keeps the same guarantee, and allows the key.
collections:
  queues.messages: {key: "queue:1", unique_indexes: ["queue:1,seq:1"]}
