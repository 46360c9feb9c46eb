"""Starts programs by forking a process that has imported torch and not dipu, which saves seconds.

As a program, this is that process. Its arguments are the modules to import.
"""

import atexit
import contextlib
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
import types
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]


class Launcher:
    """`environment` is in force while it imports. It ends with the process that made it."""

    def __init__(self, modules, environment):
        self.connection, far_end = Pipe()
        command = [sys.executable, "-m", __name__, *modules]
        with far_end:
            self.process = subprocess.Popen(command, env=environment, cwd=ROOT, stdin=far_end)
        atexit.register(self._end)

    def _end(self):
        self.connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)  # So that `time` counts what its children have used.

    def start(self, arguments, environment, cwd, finalizes, streams):
        """Takes a script, "-m" or "-c", and the files for its stdin, stdout and stderr.

        Taking the interpreter down is slow, so that happens only with `finalizes`.
        """
        self.connection.send((arguments, environment, cwd, finalizes))
        for stream in streams:
            send_handle(self.connection, stream.fileno(), self.process.pid)
        return _Forked(self.connection, self.connection.recv())


class _Forked:
    """Has the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, connection, pid):
        self.connection, self.pid, self.returncode = connection, pid, None

    def kill(self):
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)

    def wait(self, timeout=None):
        if self.returncode is None:
            self.connection.send((self.pid, timeout))
            self.returncode = self.connection.recv()
        if self.returncode is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.returncode


def _status_of(pid, timeout):
    with contextlib.suppress(psutil.TimeoutExpired):
        return int(psutil.Process(pid).wait(timeout))


def _serve(modules):
    """Returns, with its request, only in a child, which can then end as a program does."""
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    connection = Connection(os.dup(0))
    with connection, contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            request = connection.recv()
            if isinstance(request[0], int):
                connection.send(_status_of(*request))
                continue
            streams = [recv_handle(connection) for _ in range(3)]
            child = os.fork()
            for number, stream in enumerate(streams):
                if child == 0:
                    os.dup2(stream, number)
                os.close(stream)
            if child == 0:
                return request
            connection.send(child)
    os._exit(0)


def _run_as_main(first, *rest):
    is_script = first not in ("-c", "-m")
    sys.path[0] = os.path.dirname(os.path.abspath(first)) if is_script else os.getcwd()
    if is_script:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")
    elif first == "-m":
        sys.argv = list(rest)
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [first, *rest[1:]]
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        exec(rest[0], vars(main))


def _execute(arguments, environment, cwd, finalizes):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    _run_as_main(*arguments)
    if not finalizes:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    _execute(*_serve(sys.argv[1:]))
