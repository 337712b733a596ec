# Model-labelled. Posts are fetched by _id far more often than by author. The unique indexes decide the last two.
collections:
  feed.timelines: {key: "owner:hashed,at:1"}
  feed.posts: {key: "_id:hashed"}
  feed.follows: {key: "followee:hashed"}
  feed.likes: {key: "post:hashed"}
