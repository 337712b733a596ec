"""Running nodes as containers or processes. Nothing here speaks MongoDB."""
