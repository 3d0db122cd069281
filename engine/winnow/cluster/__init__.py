"""Ray: starting it, placing workers on cards, and replacing the dead."""
