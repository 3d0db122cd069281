"""Turns the text of an answer into a typed value."""
