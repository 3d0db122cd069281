"""Choosing among a problem's candidates: what is kept, when to stop, and the exports."""
