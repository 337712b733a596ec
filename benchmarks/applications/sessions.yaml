collections:
  sessions.sessions: {leave: "A plain index is enough", indexes: ["token:1"]}
