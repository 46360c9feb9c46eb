"""How a call reaches the tools, forward and backward."""
