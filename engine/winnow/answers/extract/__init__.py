"""Finds the final answer in a response, and says how sure that is."""
