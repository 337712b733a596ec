# Model-labelled. Guests read bookings more often than the front desk, but this key's index ends the desk's scan.
collections:
  hotels.nights: {key: "hotel:hashed,date:1"}
  hotels.bookings: {key: "hotel:hashed,arrives:1"}
  hotels.baskets: {key: "_id:hashed"}
  hotels.hotels: {key: "_id:hashed"}
