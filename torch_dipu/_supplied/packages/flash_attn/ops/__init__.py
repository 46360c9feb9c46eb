"""Fused ops other than attention."""
