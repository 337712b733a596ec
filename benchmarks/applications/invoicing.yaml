# A tenant's documents share a shard, so no transaction crosses shards.
collections:
  invoicing.tenants: {key: "_id:hashed"}
  invoicing.clients: {key: "tenant:hashed,code:1"}
  invoicing.invoices: {key: "tenant:hashed,number:1"}
  invoicing.audit: {key: "tenant:hashed,at:1"}
together:
  - collections: [invoicing.tenants, invoicing.clients, invoicing.invoices, invoicing.audit]
