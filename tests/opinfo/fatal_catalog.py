"""A catalog for test_harness.py, whose second case ends its process."""

import os

from tests.opinfo.report import Result


def names():
    return ["before", "fatal", "after"]


def run(name):
    return os._exit(9) if name == "fatal" else Result()
