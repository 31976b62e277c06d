"""Hosts a user's Python for Ebb, in the user's interpreter. It needs only the standard library."""
