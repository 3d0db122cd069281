"""Samples that run code: the loop of turns around a sampler, and the sandbox."""
