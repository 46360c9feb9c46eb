"""Starts the tools of `dipu run --tool`, from within `import torch`."""

import sys
import threading
from typing import Any

from op_tools._base.parsers import items
from op_tools._engine import interception
from op_tools._tools.catalog import tool_named


def start_everywhere(names: str) -> None:
    """On this thread, and on every thread that `threading` starts from now on."""
    try:
        kinds = dict.fromkeys(tool_named(name) for name in items(names) or [names])
        tools = [kind() for kind in kinds]
    except ValueError as error:
        # PyTorch would bury an exception under one of its own about backend extensions.
        print(f"dipu run: error: {error}", file=sys.stderr)
        sys.exit(2)
    profiler = threading.getprofile()

    def start_on_new_thread(*_: Any) -> None:
        sys.setprofile(profiler)
        for tool in tools:
            interception.start(tool)

    for tool in tools:
        tool.start()
    # The one hook that Python runs in each new thread. It removes itself at its first event.
    threading.setprofile(start_on_new_thread)
