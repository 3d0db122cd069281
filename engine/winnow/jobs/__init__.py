"""Whole jobs, as the commands and the library run them: they join the pipeline to its workers."""
