"""What makes two problems the same: for test sets, for twins among sources, and for pools of runs.

Nothing here may decide a problem's id or a sample's seed, so these rules are free to improve.
"""
