# A claim must reach one shard, so the queue leads. Finishing by _id alone then asks every shard.
collections:
  jobs.jobs: {key: "queue:hashed,_id:1"}
  jobs.results: {key: "jobId:hashed"}
