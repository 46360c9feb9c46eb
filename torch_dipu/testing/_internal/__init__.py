"""The path is the one that vendors' tests import, so it is public despite its name."""
