"""The endpoint: scoring and generation behind HTTP."""
