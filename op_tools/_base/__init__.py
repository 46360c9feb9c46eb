"""Arguments, ops, devices, settings and files, with no knowledge of any tool."""
