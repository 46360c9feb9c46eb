"""The recipes, by family. The rules for them are in book.py."""
