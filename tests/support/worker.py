"""The program of a child that runs tests for children.py, to which its stdin is connected."""

import os
import sys
from multiprocessing.connection import Connection

import pytest


class Worker:
    def __init__(self):
        self.connection = Connection(os.dup(0))
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        # Or a process that a test forks would hide this one's end.
        os.register_at_fork(after_in_child=self.connection.close)

    def pytest_configure(self, config):
        self.config = config

    def pytest_collectreport(self, report):
        if report.failed:
            print(report.longrepr, file=sys.stderr)

    def pytest_runtestloop(self, session):
        items = {item.nodeid: item for item in session.items} | {None: None}
        next_id = ""
        while next_id is not None:
            test_id, next_id = self.connection.recv()
            if test_id not in items:
                pytest.exit(f"Under its set-up, its file has no test {test_id}", 1)
            self.config.hook.pytest_runtest_protocol(
                item=items[test_id], nextitem=items.get(next_id)
            )
        return True

    def pytest_runtest_logreport(self, report):
        sys.stdout.flush()
        hook = self.config.hook
        self.connection.send(hook.pytest_report_to_serializable(config=self.config, report=report))

    def pytest_report_teststatus(self):
        return "", "", ""


if __name__ == "__main__":
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ.pop("PYTEST_ADDOPTS", None)
    options = ["-qq", "--no-summary", "--capture=no", "-oaddopts=", "-pno:cacheprovider"]
    # At the end, this one would collect the garbage five times.
    options += ["-pno:unraisableexception"]
    if status := pytest.main([*sys.argv[1:], *options], [Worker()]):
        sys.exit(status)
