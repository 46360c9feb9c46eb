"""The seven tools, and the ways to start one by its name."""
