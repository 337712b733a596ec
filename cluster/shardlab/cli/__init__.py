"""Thin Invoke tasks: parse, call, print."""
