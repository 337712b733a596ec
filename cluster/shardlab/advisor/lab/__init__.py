"""Scratch copies of the user's collections on real shards: the one place where operations are run."""
