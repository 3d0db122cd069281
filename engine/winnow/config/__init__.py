"""Settings: the one source for flags, config files, keyword arguments and the run folder.

The command line imports these to print its help, so they use the standard library alone.
"""
