# Each collection by the field that it is read by. Nothing joins them.
collections:
  chat.messages: {key: "roomId:hashed,sentAt:1"}
  chat.memberships: {key: "userId:hashed"}
  chat.rooms: {key: "_id:hashed"}
