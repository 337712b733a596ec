"""Mistreating clusters at length."""
