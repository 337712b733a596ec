"""Why a sharded cluster is uneven: what is read from it, the checks, and faults made for learning."""
