"""A vLLM engine, for the sampler and the scorer: its settings, its start and its log."""
