"""The cases. Each module here is imported, and lists its own by calling `case`."""
