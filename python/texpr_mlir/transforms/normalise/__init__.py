"""Bring every spelling of a computation to one form."""
