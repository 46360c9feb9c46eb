"""Judging a call's results against the same call on the CPU."""
