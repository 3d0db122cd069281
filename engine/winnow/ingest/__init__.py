"""Bringing problems and candidates into a run: intake, import, merge and correct."""
