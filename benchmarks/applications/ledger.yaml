# An account shares its shard with its entries. Three transfers in four must still cross shards.
collections:
  ledger.accounts: {key: "_id:hashed"}
  ledger.entries: {key: "account:hashed,booked:1"}
together:
  - collections: [ledger.accounts, ledger.entries]
