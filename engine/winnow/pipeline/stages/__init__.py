"""The stages of a job: one class each, which joins a plain worker class to the run."""
