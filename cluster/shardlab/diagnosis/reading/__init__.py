"""What is read from the cluster, all of it through mongos. Nothing here judges."""
