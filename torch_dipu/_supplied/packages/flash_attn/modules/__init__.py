"""Modules around the functions of attention."""
