name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: Every check, on the official images
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      SHARDLAB_TEST_IMAGE: mongo:8.0
      SHARDLAB_TEST_PYTHON_IMAGE: python:3.13-slim
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Pull the images, since no test does
        run: |
          docker pull "$SHARDLAB_TEST_IMAGE"
          docker pull "$SHARDLAB_TEST_PYTHON_IMAGE"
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
      - run: pip install . pytest
      - run: pytest examples/shop
