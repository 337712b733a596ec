name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: Every check, on the official image
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      SHARDLAB_TEST_IMAGE: mongo:8.0
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # Tests run the last release, to see that what it stored still opens.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Pull the image, since no test does
        run: docker pull "$SHARDLAB_TEST_IMAGE"
      - run: .ci/run

  action:
    name: The action, under the example application
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: ./
        with:
          runtime: docker
          auth: true
      - run: pip install --constraint constraints.txt . pytest
      - run: pytest examples/shop

  compose:
    name: The Compose project, as committed
    runs-on: ubuntu-latest
    timeout-minutes: 15
    defaults:
      run: {working-directory: compose}
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up -d --wait
      - run: docker compose exec -T mongos1 mongosh --quiet --eval 'sh.shardCollection("app.users", {_id:"hashed"})'
      - if: failure()
        run: docker compose logs --tail 100
