"""Running a plan: what is missing from a run, and what to do next. It knows nothing of Ray."""
