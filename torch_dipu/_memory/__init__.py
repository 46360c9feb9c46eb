"""The Python side of the allocators."""
