# Most requests give the tracking number. It rises, so it is hashed.
collections:
  parcels.parcels: {key: "tracking:hashed"}
