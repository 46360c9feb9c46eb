"""The plugin behind `under`, which hands tests to children much as xdist hands them to workers.

A child collects the files of its tests, runs each test that it is sent, and sends the reports back.
pytest's process then logs them as its own. worker.py is the child's side.
"""

import os
import signal
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Pipe, wait

import pytest

from tests.support.processes import BROKEN_RULE, ROOT, TIMEOUT_SECONDS, Process
from tests.support.set_ups import HOST, SetUp

_TEAM = pytest.StashKey()


def _set_up_of(item):
    return item.callspec.params.get("set_up", HOST) if hasattr(item, "callspec") else HOST


def _place_of(item):
    """Tests with the same place share their children. It is empty for pytest's own process."""
    set_up = _set_up_of(item)
    if item is not None and item.get_closest_marker("fresh"):
        return ("fresh", item.nodeid)
    return () if set_up is HOST else (str(item.path.parent), set_up.name, repr(set_up.given))


class _Team:
    """The child of a set-up, or its ranks."""

    def __init__(self, item):
        self.set_up, self.place, self.members = _set_up_of(item), _place_of(item), {}
        variables = self.set_up.variables(IS_A_TESTS_CHILD=1)
        paths = {
            each.path: None for each in [item, *item.session.items] if _place_of(each) == self.place
        }
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        for rank in range(self.set_up.ranks or 1):
            if self.set_up.ranks:
                variables |= {"RANK": rank, "WORLD_SIZE": self.set_up.ranks}
                variables["RANKS_FOLDER"] = self.folder.name
            connection, far_end = Pipe()
            with far_end:
                self.members[connection] = Process(
                    *("-m", "tests.support.worker", *paths),
                    f"--basetemp={self.folder.name}/tmp{rank}",
                    f"--tb={item.config.option.tbstyle}",
                    cwd=ROOT,
                    finalizes=self.set_up.ranks > 0,
                    imports_dynamo=self.set_up.imports_dynamo,
                    stdin=far_end,
                    **variables,
                )

    def run(self, item, next_id):
        """The first rank's reports, or those of the first that fails, up to its failure."""
        reports = {connection: [] for connection in self.members}
        for connection in self.members:
            with suppress(ConnectionError):  # Its end shows below.
                connection.send((item.nodeid, next_id))
        while busy := [c for c, got in reports.items() if not got or got[-1].when != "teardown"]:
            ready = wait(busy, TIMEOUT_SECONDS)
            if not ready:
                for connection in busy:  # Each then prints its threads' stacks.
                    os.kill(self.members[connection].process.pid, signal.SIGABRT)
            for connection in ready:
                try:
                    data = connection.recv()
                    report = item.ihook.pytest_report_from_serializable(
                        config=item.config, data=data
                    )
                except (EOFError, ConnectionError):
                    status = self.members[connection].process.wait()
                    report = _report(
                        item, "call", f"The child ended with {status} during the test."
                    )
                reports[connection].append(report)
                if report.failed:
                    return reports[connection]
        return next(iter(reports.values()))

    def end(self, timeout):
        """Returns the exit statuses and the last output of the children."""
        for connection in self.members:
            connection.close()
        results = [member.finish(timeout) for member in self.members.values()]
        self.folder.cleanup()
        return [each.returncode for each in results], [(x.stdout, x.stderr) for x in results]


def _report(item, when, failure=None):
    outcome = "failed" if failure else "passed"
    keywords = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(item.nodeid, item.location, keywords, outcome, failure, when)


def run_in_child(item, nextitem):
    stash = item.config.stash
    if _TEAM not in stash:
        start = pytest.CallInfo.from_call(
            lambda: _Team(item), "setup", reraise=(KeyboardInterrupt,)
        )
        if start.excinfo:
            return [pytest.TestReport.from_item_and_call(item, start), _report(item, "teardown")]
        stash[_TEAM] = start.result
    team = stash[_TEAM]
    goes_on = _place_of(nextitem) == team.place
    reports = team.run(item, nextitem.nodeid if goes_on else None)
    has_failed, complaint = reports[-1].failed, None
    if goes_on and not has_failed:
        outputs = [member.new_output() for member in team.members.values()]
    else:
        del stash[_TEAM]
        statuses, outputs = team.end(0 if has_failed else TIMEOUT_SECONDS)
        if any(statuses) and not has_failed:
            complaint = f"After this test, the children ended with {statuses}."
    is_rule_broken = any(BROKEN_RULE in stderr for _, stderr in outputs)
    if is_rule_broken and not item.get_closest_marker("breaks_rules"):
        complaint = "A rule of the vendor's library was broken. See the stand-in's words on stderr."
    if reports[-1].when != "teardown":
        reports.append(_report(item, "teardown"))
    if complaint and not has_failed:
        reports[-1] = _report(item, "teardown", complaint)
    _attach(outputs, reports, is_captured=item.config.option.capture != "no")
    return reports


def _attach(outputs, reports, is_captured):
    for rank, texts in enumerate(outputs):
        for name, text in zip(("stdout", "stderr"), texts, strict=True):
            title = f"Captured {name}" + f" of rank {rank}" * (len(outputs) > 1)
            if not is_captured:
                print(text, end="", file=getattr(sys, name))
            elif text:
                for report in reports:
                    report.sections.append((title, text))


@pytest.fixture(autouse=True)
def set_up():
    """The test's `SetUp`, unless a parameter of this name gives another."""
    return HOST


@pytest.fixture(autouse=True)
def _after_each_test(set_up):
    yield
    if set_up.after_each_test:
        set_up.after_each_test()


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("under")
    lists = [each.args[0] for each in metafunc.definition.iter_markers("parametrize")]
    if marker and not any(names == "set_up" or "set_up" in tuple(names) for names in lists):
        metafunc.parametrize("set_up", marker.args)


def pytest_make_parametrize_id(val):
    return val.name if isinstance(val, SetUp) else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Within each folder, brings together the tests that share a child."""
    first = {}
    for item in items:
        first.setdefault(item.path.parent, len(first))
        first.setdefault((item.path.parent, _place_of(item)), len(first))
    items.sort(key=lambda each: (first[each.path.parent], first[each.path.parent, _place_of(each)]))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not _place_of(item) or "IS_A_TESTS_CHILD" in os.environ:
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in run_in_child(item, nextitem):
        item.ihook.pytest_runtest_logreport(report=report)
    # The test before this one left its module's fixtures here, as if this one would use them.
    item.session._setupstate.teardown_exact(nextitem)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_sessionfinish(session):
    if _TEAM in session.config.stash:
        session.config.stash[_TEAM].end(0)
