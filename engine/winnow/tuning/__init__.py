"""`winnow tune`: a race of the backends and their settings, on the user's GPU and lengths."""
