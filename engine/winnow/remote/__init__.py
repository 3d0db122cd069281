"""Calls to an OpenAI-compatible API: paced, retried and paid for from one ledger."""
