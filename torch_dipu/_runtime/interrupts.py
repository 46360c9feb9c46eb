"""Ctrl-C during `backward()`, where the thread that waits for the device is autograd's."""

import signal
import sys
import threading

import torch


def is_main_thread_held_up() -> bool:
    """Whether KeyboardInterrupt is due there, but only once this thread's backward pass ends."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    return (
        torch._C._current_graph_task_id() != -1
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        and frame is not None
        and frame.f_code.co_name == "_engine_run_backward"
    )
