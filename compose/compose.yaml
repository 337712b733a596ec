# Make changes in a compose.override.yaml beside it: an edited copy is never written over.
#
#   docker compose up -d --wait     ready at mongodb://127.0.0.1:27017/
#   docker compose down             keeps the data; add -v to remove it
#
# Your own services use mongodb://mongos1:27017/, and wait for it with
#   depends_on: {bootstrap: {condition: service_completed_successfully}}
services:
  config-a:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: config-a
    command: [mongod, --configsvr, --nounixsocket, --port, '27019', --bind_ip, 0.0.0.0, --replSet, configRS,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false, --setParameter, autoMergerThrottlingMS=100]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['config-a-data:/data/db']
  config-b:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: config-b
    command: [mongod, --configsvr, --nounixsocket, --port, '27019', --bind_ip, 0.0.0.0, --replSet, configRS,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false, --setParameter, autoMergerThrottlingMS=100]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['config-b-data:/data/db']
  config-c:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: config-c
    command: [mongod, --configsvr, --nounixsocket, --port, '27019', --bind_ip, 0.0.0.0, --replSet, configRS,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false, --setParameter, autoMergerThrottlingMS=100]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['config-c-data:/data/db']
  shard1-a:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: shard1-a
    command: [mongod, --shardsvr, --nounixsocket, --port, '27018', --bind_ip, 0.0.0.0, --replSet, shard1,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['shard1-a-data:/data/db']
    depends_on: [config-a, config-b, config-c]
  shard1-b:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: shard1-b
    command: [mongod, --shardsvr, --nounixsocket, --port, '27018', --bind_ip, 0.0.0.0, --replSet, shard1,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['shard1-b-data:/data/db']
    depends_on: [config-a, config-b, config-c]
  shard1-c:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: shard1-c
    command: [mongod, --shardsvr, --nounixsocket, --port, '27018', --bind_ip, 0.0.0.0, --replSet, shard1,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['shard1-c-data:/data/db']
    depends_on: [config-a, config-b, config-c]
  shard2-a:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: shard2-a
    command: [mongod, --shardsvr, --nounixsocket, --port, '27018', --bind_ip, 0.0.0.0, --replSet, shard2,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['shard2-a-data:/data/db']
    depends_on: [config-a, config-b, config-c]
  shard2-b:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: shard2-b
    command: [mongod, --shardsvr, --nounixsocket, --port, '27018', --bind_ip, 0.0.0.0, --replSet, shard2,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['shard2-b-data:/data/db']
    depends_on: [config-a, config-b, config-c]
  shard2-c:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: shard2-c
    command: [mongod, --shardsvr, --nounixsocket, --port, '27018', --bind_ip, 0.0.0.0, --replSet, shard2,
      --dbpath, /data/db, --wiredTigerCacheSizeGB, '0.25', --oplogSize, '256', --wiredTigerEngineConfigString,
      'log=(file_max=2MB,prealloc=false),session_max=5000', --setParameter, shutdownTimeoutMillisForSignaledShutdown=0,
      --setParameter, diagnosticDataCollectionEnabled=false]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb]
    volumes: ['shard2-c-data:/data/db']
    depends_on: [config-a, config-b, config-c]
  mongos1:
    image: ${SHARDLAB_IMAGE:-mongo:8.0}
    hostname: mongos1
    command: [mongos, --nounixsocket, --port, '27017', --bind_ip, 0.0.0.0, --configdb, 'configRS/config-a:27019,config-b:27019,config-c:27019',
      --setParameter, mongosShutdownTimeoutMillisForSignaledShutdown=0, --setParameter, warmMinConnectionsInShardingTaskExecutorPoolOnStartup=false]
    environment: {GLIBC_TUNABLES: glibc.pthread.rseq=1}
    ulimits:
      nofile: {soft: '${SHARDLAB_OPEN_FILES:-20000}', hard: '${SHARDLAB_OPEN_FILES:-20000}'}
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    tmpfs: [/data/configdb, /data/db]
    ports: ['127.0.0.1:${SHARDLAB_PORT:-27017}:27017']
    depends_on: [shard1-a, shard1-b, shard1-c, shard2-a, shard2-b, shard2-c]
  bootstrap:
    build:
      context: bootstrap
      args: {PYTHON_IMAGE: '${SHARDLAB_PYTHON_IMAGE:-python:3.13-slim}'}
    pull_policy: build
    command: ['{"replica_sets": {"configRS": {"config-a": {"host": "config-a:27019"}, "config-b": {"host":
        "config-b:27019"}, "config-c": {"host": "config-c:27019"}}, "shard1": {"shard1-a": {"host": "shard1-a:27018"},
        "shard1-b": {"host": "shard1-b:27018"}, "shard1-c": {"host": "shard1-c:27018"}}, "shard2": {"shard2-a":
        {"host": "shard2-a:27018"}, "shard2-b": {"host": "shard2-b:27018"}, "shard2-c": {"host": "shard2-c:27018"}}},
        "config_set": "configRS", "shards": ["shard1", "shard2"], "routers": {"mongos1": "mongos1:27017"},
        "chunk_size": null}', --compose]
    dns: [127.0.0.1]
    dns_search: [.]
    dns_opt: ['ndots:1']
    depends_on: [mongos1]
  ready:
    image: ${SHARDLAB_PYTHON_IMAGE:-python:3.13-slim}
    command: [python, -c, import signal; signal.pause()]
    stop_signal: SIGKILL
    network_mode: none
    depends_on:
      bootstrap: {condition: service_completed_successfully}
volumes:
  config-a-data: {}
  config-b-data: {}
  config-c-data: {}
  shard1-a-data: {}
  shard1-b-data: {}
  shard1-c-data: {}
  shard2-a-data: {}
  shard2-b-data: {}
  shard2-c-data: {}
# Written by shardlab (compose file), checksum ff1355b4556be09c
