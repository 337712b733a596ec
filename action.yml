name: shardlab
description: Start a MongoDB sharded cluster for the rest of the job, and set MONGODB_URI
branding: {icon: database, color: green}

inputs:
  profile:
    description: ci (one member in each replica set) or default (three)
    default: ci
  shards:
    description: Number of shards
    default: "2"
  mongo-version:
    description: MongoDB 7.0, 8.0 or 8.3
    default: "8.0"
  runtime:
    description: auto, docker or native
    default: auto
  auth:
    description: Require a generated password
    default: "false"
  tls:
    description: Require TLS, from a generated authority
    default: "false"
  plan:
    description: A plan.yaml whose collections are sharded first
    default: ""
  run:
    description: A bash command, such as npm test, to run under the audit
    default: ""
  fail-on-scatter:
    description: Fail the step if the audit of that command does not pass
    default: "true"
  allow-file:
    description: A file of the findings to accept
    default: ""
  junit:
    description: Write the findings to this file as JUnit XML
    default: ""
  write-allow-file:
    description: Write an allow file that accepts every finding
    default: ""

outputs:
  uri:
    description: The connection string, which is also in MONGODB_URI
    value: ${{ steps.start.outputs.uri }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.13"
        update-environment: false

    - id: install
      name: Install shardlab
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      # Only the one command goes on the PATH, so that the job keeps its own Python.
      run: |
        folder=$RUNNER_TEMP/shardlab
        mkdir -p "$folder/command"
        echo '#!/usr/bin/env bash' > "$folder/command/shardlab"
        # In a container or on a self-hosted runner, this Python finds no library, or the system's.
        library=$(dirname "$PYTHON")/../lib
        if [ "$("$PYTHON" -VV 2>&1)" != "$(LD_LIBRARY_PATH=$library "$PYTHON" -VV)" ]; then
          export LD_LIBRARY_PATH=$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
          printf "export LD_LIBRARY_PATH=%q\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}\n" "$library" >> "$folder/command/shardlab"
        fi
        printf 'exec %q "$@"\n' "$folder/bin/shardlab" >> "$folder/command/shardlab"
        chmod +x "$folder/command/shardlab"
        "$PYTHON" -m venv "$folder"
        "$folder/bin/pip" install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
        echo "$folder/command" >> "$GITHUB_PATH"

    - id: start
      name: Start the cluster
      shell: bash
      env:
        SHARDLAB_PROFILE: ${{ inputs.profile }}
        SHARDLAB_SHARDS: ${{ inputs.shards }}
        SHARDLAB_MONGO_VERSION: ${{ inputs.mongo-version }}
        SHARDLAB_RUNTIME: ${{ inputs.runtime }}
        SHARDLAB_AUTH: ${{ inputs.auth }}
        SHARDLAB_TLS: ${{ inputs.tls }}
      run: |
        shardlab up
        uri=$(shardlab uri)
        if [[ $uri =~ ^mongodb://[^:/]+:([^@/]+)@ ]]; then
          echo "::add-mask::${BASH_REMATCH[1]}"
        fi
        echo "uri=$uri" >> "$GITHUB_OUTPUT"
        echo "MONGODB_URI=$uri" >> "$GITHUB_ENV"
        echo "SHARDLAB_ATTACH=${SHARDLAB_NAME:-default}" >> "$GITHUB_ENV"

    - id: audit
      name: Apply the plan, and audit the command
      if: inputs.plan || inputs.run || inputs.allow-file || inputs.junit || inputs.write-allow-file
      shell: bash
      env:
        AUDIT_PLAN: ${{ inputs.plan }}
        AUDIT_RUN: ${{ inputs.run }}
        AUDIT_FAILS: ${{ inputs.fail-on-scatter }}
        AUDIT_ALLOW_FILE: ${{ inputs.allow-file }}
        AUDIT_JUNIT: ${{ inputs.junit }}
        AUDIT_WRITE_ALLOW_FILE: ${{ inputs.write-allow-file }}
      run: |
        flags=(--attach "$SHARDLAB_ATTACH" ${AUDIT_PLAN:+"--plan=$AUDIT_PLAN"})
        if [ -n "$AUDIT_RUN" ]; then
          flags+=(--audit ${AUDIT_ALLOW_FILE:+"--allow-file=$AUDIT_ALLOW_FILE"} ${AUDIT_JUNIT:+"--junit=$AUDIT_JUNIT"})
          flags+=(${AUDIT_WRITE_ALLOW_FILE:+"--write-allow-file=$AUDIT_WRITE_ALLOW_FILE"})
          [ "$AUDIT_FAILS" = false ] || flags+=(--fail-on-scatter)
        elif [ -n "$AUDIT_ALLOW_FILE$AUDIT_JUNIT$AUDIT_WRITE_ALLOW_FILE" ]; then
          echo "::error::The audit watches only the command in the input 'run'. Give it one."
          exit 1
        fi
        shardlab run "${flags[@]}" -- bash -eo pipefail -c "$AUDIT_RUN"
