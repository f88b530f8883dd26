"""Policies, and every way of writing one."""
