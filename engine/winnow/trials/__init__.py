"""The self-test's trials. `winnow.model.selftest` runs them, as `python -m winnow.trials`."""
