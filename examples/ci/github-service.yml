# The cluster as a service, so the job needs no Python. First push the image to your registry:
#   shardlab image --cluster, then docker tag and docker push.
name: Integration
on: push
jobs:
  integration:
    runs-on: ubuntu-latest
    # The steps start once the image's health check passes.
    services:
      mongo:
        image: ghcr.io/your-org/shardlab-cluster:8.0
        ports: ["27017:27017", "27080:27080"]
        env:
          SHARDLAB_PLAN: "collections: {shop.orders: {key: 'customer:hashed'}}"
          SHARDLAB_AUDIT: "true"
    env:
      MONGODB_URI: mongodb://127.0.0.1:27017/
    steps:
      - uses: actions/checkout@v4
      - run: npm ci && npm test
      - run: curl --fail-with-body -X POST http://127.0.0.1:27080/audit
