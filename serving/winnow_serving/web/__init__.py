"""The pages: the viewer of runs, and the endpoint's playground."""
