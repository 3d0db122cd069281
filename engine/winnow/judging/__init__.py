"""Rubrics, and reading the grade from a judge's reply."""
