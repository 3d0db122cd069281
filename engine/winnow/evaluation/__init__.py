"""Benchmarks: a job with one sample a problem, and a report beside the published figures."""
