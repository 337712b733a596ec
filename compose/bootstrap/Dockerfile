# Written by `shardlab compose`. shardlab/ is a copy of the code that sets up every shardlab cluster.
ARG PYTHON_IMAGE=python:3.13-slim
FROM ${PYTHON_IMAGE}
RUN ["python", "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check", "pymongo>=4.13,<5"]
COPY shardlab /app/shardlab
WORKDIR /app
ENTRYPOINT ["python", "-m", "shardlab.lifecycle.compose_entry"]
