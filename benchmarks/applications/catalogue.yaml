# A product shares its shard with its offers and reviews, so both joins stay there.
collections:
  catalogue.products: {key: "_id:hashed"}
  catalogue.offers: {key: "sku:hashed"}
  catalogue.reviews: {key: "sku:hashed,written:1"}
together:
  - collections: [catalogue.products, catalogue.offers, catalogue.reviews]
