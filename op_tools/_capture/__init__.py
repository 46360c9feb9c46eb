"""Captured calls on disk."""
