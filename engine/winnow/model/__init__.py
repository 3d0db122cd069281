"""Our forward pass, and the text that goes into it."""
