"""The ways in to winnow: the command line, the HTTP endpoint and the web pages."""
