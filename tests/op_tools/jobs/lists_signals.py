"""Prints the name of each signal that it gets, and exits with 7 after SIGALRM."""

import os
import signal
import sys

reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)  # Whichever thread takes a signal writes its number there.
for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM):
    signal.signal(number, lambda *_: None)
print("ready", flush=True)
while True:
    number = signal.Signals(os.read(reader, 1)[0])
    print(number.name, flush=True)
    if number == signal.SIGALRM:
        sys.exit(7)
