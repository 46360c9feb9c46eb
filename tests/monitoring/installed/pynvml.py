"""Has the shape of nvidia-ml-py, on a machine with no libnvidia-ml."""

import functools


class NVMLError(Exception):
    def __init__(self, value):
        self.value = value


def _nvmlGetFunctionPointer(name):
    raise NVMLError(12)


def _decorated(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))


def nvmlInit():
    _nvmlGetFunctionPointer("nvmlInit")


@_decorated
def nvmlDeviceGetCount():
    _nvmlGetFunctionPointer("nvmlDeviceGetCount")


def nvmlUnitGetCount():
    _nvmlGetFunctionPointer("nvmlUnitGetCount")
