"""Checks of `mw up` with real programs: examples/shop, in several git worktrees at once."""
