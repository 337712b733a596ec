# The ORM gives only _id. Recent tickets are the busy ones, so the key is hashed.
collections:
  helpdesk.tickets: {key: "_id:hashed"}
  helpdesk.contacts: {key: "_id:hashed"}
