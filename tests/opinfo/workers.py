"""Run cases in other processes, so that a crash or a hang costs one case and names it."""

import faulthandler
import importlib
import multiprocessing
from collections import deque
from multiprocessing.connection import wait

from tests.opinfo.report import Result

SECONDS_PER_CASE = 600


def _serve(catalog_name, connection):
    faulthandler.enable()
    catalog = importlib.import_module(catalog_name)
    connection.send(catalog.names())
    while (name := connection.recv()) is not None:
        faulthandler.dump_traceback_later(SECONDS_PER_CASE, exit=True)
        result = catalog.run(name)
        faulthandler.cancel_dump_traceback_later()
        connection.send(result)


class _Worker:
    def __init__(self, catalog_name):
        # Importing PyTorch's test library uses the device, which rules out forking.
        context = multiprocessing.get_context("spawn")
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(catalog_name, far_end), daemon=True)
        self.process.start()
        far_end.close()
        try:
            self.names = self.connection.recv()
        except EOFError:
            raise RuntimeError(f"A worker could not import {catalog_name}; see above.") from None


def run_cases(catalog_name, select, jobs=1):
    """Yields (name, Result) for `select(names)`. The catalog module has `names` and `run`."""
    idle = [_Worker(catalog_name)]
    waiting = deque(select(idle[0].names))
    busy = {}
    while waiting or busy:
        while waiting and len(busy) < jobs:
            worker = idle.pop() if idle else _Worker(catalog_name)
            busy[worker.connection] = worker, waiting[0]
            worker.connection.send(waiting.popleft())
        for connection in wait(list(busy)):
            worker, name = busy.pop(connection)
            try:
                result = connection.recv()
                idle.append(worker)
            except EOFError:
                worker.process.join()
                status = worker.process.exitcode
                result = Result(failures=[f"[crash] the process ended with status {status}"])
            yield name, result
    for worker in idle:
        worker.connection.send(None)
        worker.process.join()
