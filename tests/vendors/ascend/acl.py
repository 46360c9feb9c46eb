"""Calls CANN by ctypes, with no dipu in between, to test the stand-in itself."""

import ctypes
from ctypes import byref, c_bool, c_double, c_int64, c_size_t, c_uint64, c_void_p

import torch

from tests.vendors.ascend.controls import Library
from tests.vendors.ascend.controls import library as runtime

objects, ops = Library("nnopbase"), Library("opapi")

TYPES = {torch.float32: 0, torch.float16: 1, torch.int8: 2, torch.int32: 3, torch.uint8: 4}
TYPES |= {torch.int64: 9, torch.float64: 11, torch.bool: 12, torch.bfloat16: 27}
TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3


def made(function, *arguments):
    """The handle that a runtime function gives through its first argument."""
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle


def answer(function, *arguments):
    """The number that a runtime function gives through its last argument."""
    number = ctypes.c_int32(-1)
    assert function(*arguments, byref(number)) == 0
    return number.value


def start(device=0):
    """Returns a stream that keeps infinities."""
    runtime.aclInit(None)
    assert runtime.aclrtSetDevice(device) == 0
    runtime.aclrtSetDeviceSatMode(1)
    return made(runtime.aclrtCreateStream)


def allocate(size):
    return made(runtime.aclrtMalloc, c_size_t(size), 0).value


def copy(destination, source, size, kind, *stream):
    function = runtime.aclrtMemcpyAsync if stream else runtime.aclrtMemcpy
    size = c_size_t(size)
    return function(c_void_p(destination), size, c_void_p(source), size, kind, *stream)


def create(kind, *arguments):
    function = getattr(objects, f"aclCreate{kind}")
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def _array(item_type, items):
    return (item_type * len(items))(*items), c_uint64(len(items))


class Tensor:
    """A copy on the device of a contiguous CPU tensor."""

    def __init__(self, value, format=None, address=None):
        self.like, self.address = value, address or allocate(value.nbytes)
        self.format = {3: 47, 4: 0, 5: 30}.get(value.dim(), 2) if format is None else format
        assert copy(self.address, value.data_ptr(), value.nbytes, TO_DEVICE) == 0

    def describe(self):
        like = self.like
        view = *_array(c_int64, like.shape), TYPES[like.dtype], _array(c_int64, like.stride())[0]
        storage = *_array(c_int64, [like.numel()]), c_void_p(self.address)
        return create("Tensor", *view, c_int64(0), self.format, *storage)

    def read(self):
        assert runtime.aclrtSynchronizeDevice() == 0
        value = torch.empty_like(self.like)
        assert copy(value.data_ptr(), self.address, value.nbytes, TO_HOST) == 0
        return value


def scalar(value, dtype=torch.float64):
    held = torch.tensor(value, dtype=dtype)
    return create("Scalar", c_void_p(held.data_ptr()), TYPES[dtype])


def _passed(argument):
    match argument:
        case Tensor():
            return argument.describe()
        case [Tensor(), *_]:
            return create("TensorList", *_array(c_void_p, [each.describe() for each in argument]))
        case [bool(), *_]:
            return create("BoolArray", *_array(c_bool, argument))
        case list():
            return create("IntArray", *_array(c_int64, argument))
        case int():
            return c_int64(argument)
        case float():
            return c_double(argument)
    return argument


def plan(name, *arguments):
    """The first phase. Returns its code, and the arguments of the second but for the stream."""
    size, executor = c_uint64(), c_void_p()
    first_phase = getattr(ops, f"aclnn{name}GetWorkspaceSize")
    code = first_phase(*map(_passed, arguments), byref(size), byref(executor))
    return code, (c_void_p(size.value and allocate(size.value)), size, executor)


def run(stream, name, *arguments):
    code, planned = plan(name, *arguments)
    return code or getattr(ops, f"aclnn{name}")(*planned, stream)
