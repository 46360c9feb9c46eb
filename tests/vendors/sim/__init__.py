"""Tests that need a process of their own. tests/vendors/sim/test_sim.py runs each file in its set-ups."""
