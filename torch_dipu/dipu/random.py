"""The devices' default random generators."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._runtime import native_cuda
from torch_dipu._runtime.identity import DeviceLike, device_index, unless_mocked
from torch_dipu.dipu.devices import _lazy_call, _lazy_init, device_count


class _DefaultGenerators(Sequence[torch.Generator]):
    """A tuple that asks for the devices only when it is used."""

    def __len__(self) -> int:
        return device_count()

    def __getitem__(self, index: Any) -> Any:
        _lazy_init()
        if native_cuda.is_active():
            return torch.cuda.default_generators[index]
        return tuple(map(_C.default_generator, range(len(self))))[index]


default_generators = _DefaultGenerators()


def _generator(device: DeviceLike = None) -> torch.Generator:
    _lazy_init()
    return _C.default_generator(device_index(device))


@unless_mocked
def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return _generator(device).get_state()


@unless_mocked
def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(_C.device_count())]


@unless_mocked
def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    _generator(device).set_state(new_state)


@unless_mocked
def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


@unless_mocked
def manual_seed(seed: int) -> None:
    number = int(seed)
    _lazy_call("seed", lambda: _generator().manual_seed(number))


@unless_mocked
def manual_seed_all(seed: int) -> None:
    number = int(seed)
    _lazy_call("seed all", lambda: [each.manual_seed(number) for each in default_generators])


@unless_mocked
def seed() -> None:
    manual_seed(torch.Generator().seed())


@unless_mocked
def seed_all() -> None:
    manual_seed_all(torch.Generator().seed())


@unless_mocked
def initial_seed() -> int:
    return _generator().initial_seed()
