"""Generating, reading and loading documents."""
