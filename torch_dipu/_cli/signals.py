"""Ending the command as a signal would have, so that the shell can tell."""

import signal
import sys
from typing import NoReturn


def die_of(number: int) -> NoReturn:
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    sys.exit(128 + number)  # A container's first process ignores its own signals.
