"""Puts every per-state and per-pair argument into the order of a model's states and actions.

An axis with labels is aligned by label, and one without is read by position. If an argument has
two readings that differ, the error names both and the way to choose.
"""
