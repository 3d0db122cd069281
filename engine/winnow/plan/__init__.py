"""From settings to a plan: where each model runs, with what key, limits and decoding."""
