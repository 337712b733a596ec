# None can be sharded, so each gets a shard of its own.
collections:
  registries.people: {leave: "Two unique indexes", place: 1}
  registries.companies: {leave: "Two unique indexes", place: 2}
  registries.vehicles: {leave: "Two unique indexes", place: 3}
  registries.devices: {leave: "Two unique indexes", place: 4}
