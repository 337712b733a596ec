"""Readers of what earlier releases stored. Nothing writes these forms, so new work can pass them by."""
