# Copy into .gitlab-ci.yml, and set the CI/CD variable SHARDLAB_SOURCE to git+URL of shardlab's repository.
# The servers run as plain processes inside the job, so the runner needs no Docker-in-Docker.
integration:
  image: python:3.13
  variables:
    SHARDLAB_RUNTIME: native
    SHARDLAB_CACHE: $CI_PROJECT_DIR/.shardlab-cache
  cache:
    key: shardlab
    paths: [.shardlab-cache]
  before_script:
    - pip install "$SHARDLAB_SOURCE" pytest
  script:
    # After -- comes your own test command, in any language. It finds the cluster in MONGODB_URI.
    - shardlab run --logs shardlab-logs -- pytest
  artifacts:
    when: on_failure
    paths: [shardlab-logs]
