# Model-labelled. The unique address ties pages to their space, so a save by _id goes to every shard.
# The key of the comments brings the index that they lack.
collections:
  wiki.pages: {key: "space:hashed,slug:1"}
  wiki.revisions: {key: "page:hashed"}
  wiki.drafts: {key: "page:hashed"}
  wiki.comments: {key: "page:hashed"}
