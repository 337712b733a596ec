"""Measurements against peers, and the soak. Neither is part of the package or of the usual tests."""
