"""DIPU's helpers for launchers and libraries."""
