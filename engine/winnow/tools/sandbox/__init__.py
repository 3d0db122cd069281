"""The only place where a model's text runs as code."""
