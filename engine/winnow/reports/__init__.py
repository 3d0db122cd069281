"""Figures from a run, and the forms that they are given in."""
