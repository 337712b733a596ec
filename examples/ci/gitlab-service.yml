# The cluster as a service, so the job's image needs no Python. First push the image to your registry:
#   shardlab image --cluster, then docker tag and docker push.
integration:
  image: node:22
  services: [{name: "$CI_REGISTRY_IMAGE/shardlab-cluster:8.0", alias: mongo}]
  variables:
    MONGODB_URI: mongodb://mongo:27017/
    # These are optional. GitLab passes a job's variables to its services.
    SHARDLAB_SHARDS: "3"
    SHARDLAB_PLAN: "collections: {shop.orders: {key: 'customer:hashed'}}"
    SHARDLAB_AUDIT: "true"
  script:
    - npm ci
    - npm test
    - curl --fail-with-body -X POST http://mongo:27080/audit
