"""A cluster under someone else's tests: the pytest fixtures' work, `run`, and the scatter-gather audit."""
