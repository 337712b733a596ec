"""Small applications, to measure on real shards what a plan gains."""
