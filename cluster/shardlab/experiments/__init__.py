"""Scenarios, comparisons, rules and drills: record first, then judge with pure functions."""
