"""What runs in the image shardlab/cluster."""
