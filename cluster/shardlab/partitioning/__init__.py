"""Cutting a collection into ranges that workers read in parallel."""
