"""Check each ATen op that runs on the device against what FakeTensor predicts for CUDA."""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.opinfo.comparison import significant_strides
from torch_dipu._conform.trees import leaves_of, map_tensors, tensors_of

# With no real kernel to lean on, a prediction cannot be an echo of the device.
_FAKE_MODE = FakeTensorMode(allow_fallback_kernels=False)
_FAKE_MODE.cache_enabled = False


def _fake(tensor):
    shape, strides, offset = tensor.shape, tensor.stride(), tensor.storage_offset()
    length = tensor.untyped_storage().nbytes() // tensor.itemsize
    memory = torch.empty(length, dtype=tensor.dtype, device="meta")
    meta = memory.as_strided(shape, strides, offset)
    meta = meta.conj() if tensor.is_conj() else meta
    return _FAKE_MODE.fake_tensor_converter.from_meta_and_device(_FAKE_MODE, meta, tensor.device)


def _metadata(tensor):
    return {
        "shape": tuple(tensor.shape),
        "strides": significant_strides(tensor),
        "dtype": tensor.dtype,
        "device": tensor.device.type,
    }


def _predict(op, args, kwargs):
    """None where FakeTensor has no answer, as for shapes that depend on values."""
    if any(tensor.layout != torch.strided for tensor in tensors_of((args, kwargs))):
        return None
    try:
        args, kwargs = map_tensors(_fake, (args, kwargs))
        with _FAKE_MODE:
            return leaves_of(op(*args, **kwargs))
    except Exception:
        return None


class Predictions(TorchDispatchMode):
    """Collects `disagreements`, keyed as in "strides of add". It sees backward's ops too."""

    def __init__(self):
        super().__init__()
        self.disagreements = {}
        self.checked = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # Views run the same code on every device.
        predicted = None if op.is_view else _predict(op, args, kwargs)
        result = op(*args, **kwargs)
        if predicted is not None:
            self.checked += 1
            self._check(op, leaves_of(result), predicted)
        return result

    def _check(self, op, results, predictions):
        for position, (real, fake) in enumerate(zip(results, predictions, strict=False)):
            # Backward ops leave the gradients that nobody wants undefined.
            if not (torch.is_tensor(real) and torch.is_tensor(fake)):
                continue
            actual = _metadata(real)
            for aspect, predicted in _metadata(fake).items():
                if actual[aspect] != predicted:
                    self.disagreements.setdefault(
                        f"{aspect} of {op.overloadpacket.__name__}",
                        f"result {position} of {op} has {aspect} {actual[aspect]}, not {predicted}",
                    )
