"""A cluster under someone else's tests: what `run` and the pytest fixtures share."""

# `run` names a folder in this variable, in which each pytest under it leaves its call sites.
CALL_SITES_FOLDER = "SHARDLAB_CALL_SITES"
