"""Answers from experience: update rules, intervals, off-policy evaluation and control."""
