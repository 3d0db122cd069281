"""The sample stage: one backend a file, all written to `stages.Sampler`."""
