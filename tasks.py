"""Invoke's entry point in a checkout: the product's tasks, and those for working on it."""

from shardlab.cli.program import all_tasks

namespace = all_tasks()
