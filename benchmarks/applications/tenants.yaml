# Each shard has four of the databases already.
collections:
  tenants_1.orders: {leave: "As it is"}
  tenants_2.orders: {leave: "As it is"}
  tenants_3.orders: {leave: "As it is"}
  tenants_4.orders: {leave: "As it is"}
  tenants_5.orders: {leave: "As it is"}
  tenants_6.orders: {leave: "As it is"}
  tenants_7.orders: {leave: "As it is"}
  tenants_8.orders: {leave: "As it is"}
