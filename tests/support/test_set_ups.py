"""That a test under a set-up really runs there, and that its failures are not lost on the way."""

import atexit
import os
import signal
import sys

import pytest
import torch

import torch_dipu
from tests.support import children
from tests.support.set_ups import HOST, MINIMAL, SIM, SetUp, under

# Its variable says how the test below goes wrong.
FAULTY = SetUp("faulty", TEST_FAULT="none")


@under(HOST, SIM, MINIMAL)
def test_runs_on_the_vendor_of_its_set_up(set_up):
    assert torch_dipu.vendor_type.lower() == set_up.name


@pytest.mark.parametrize(("set_up", "count"), [(HOST, 2), (SIM.but(DIPU_DEVICE_COUNT=3), 3)])
def test_set_up_is_a_parameter(count):
    assert torch.cuda.device_count() == count


@pytest.mark.fresh
@pytest.mark.parametrize("turn", range(2))
def test_fresh_test_finds_the_device_unused(turn):
    assert not torch.cuda.is_initialized()
    torch.ones(1, device="cuda")


@under(FAULTY)
def test_that_goes_wrong_on_request():
    fault = os.environ["TEST_FAULT"]
    if fault == "crash":
        signal.raise_signal(signal.SIGKILL)
    if fault == "skip":
        pytest.skip("on request")
    if fault == "rule":
        print("stand-in: a rule", file=sys.stderr)
    if fault == "exit":
        atexit.register(os._exit, 5)
    assert fault != f"assertion {os.environ.get('RANK', 0)}"


@pytest.mark.parametrize(
    ("changes", "outcome", "words"),
    [
        ({"TEST_FAULT": "assertion 0"}, "failed", "assert 'assertion 0' != 'assertion 0'"),
        ({"TEST_FAULT": "assertion 1", "ranks": 2}, "failed", "'assertion 1' != 'assertion 1'"),
        ({"TEST_FAULT": "crash"}, "failed", "ended with -9 during the test"),
        ({"TEST_FAULT": "exit"}, "failed", "ended with [5]"),
        ({"TEST_FAULT": "rule"}, "failed", "A rule of the vendor's library was broken"),
        ({"TEST_FAULT": "skip"}, "skipped", "on request"),
        ({"DIPU_VENDOR": "absent"}, "failed", "during the test"),
    ],
    ids=str,
)
def test_what_goes_wrong_in_a_child_is_reported(request, monkeypatch, changes, outcome, words):
    name = test_that_goes_wrong_on_request.__name__
    (item,) = [each for each in request.node.parent.collect() if each.originalname == name]
    monkeypatch.setitem(item.callspec.params, "set_up", FAULTY.but(**changes))
    reports = children.run_in_child(item, None)
    (report,) = [each for each in reports if not each.passed]
    assert (report.nodeid, report.outcome) == (item.nodeid, outcome)
    assert words in report.longreprtext


def test_call_takes_arguments_and_variables_and_gives_the_status_and_output():
    greeting = "from"

    def program(status):
        print(greeting, torch_dipu.vendor_type, torch.cuda.device_count())
        sys.exit(status)

    result = SIM.call(program, 3, check=False, DIPU_DEVICE_COUNT=1)
    assert (result.returncode, result.stdout) == (3, "from SIM 1\n")
    assert "using vendor sim" in result.stderr


def test_call_that_fails_shows_the_line():
    def program():
        assert "torch_dipu" in sys.modules

    with pytest.raises(AssertionError, match=r'(?s)test_set_ups.py", line \d+, in program'):
        HOST.call(program, imports_dipu=False)
