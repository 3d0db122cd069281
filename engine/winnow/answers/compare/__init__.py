"""Decides whether two values are the same answer, differ, or are beyond the rules."""
