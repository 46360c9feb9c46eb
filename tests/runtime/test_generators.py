import struct

import pytest
import torch

from torch_dipu import _C


def state(seed, offset):
    return torch.tensor(list(struct.pack("<QQ", seed, offset)), dtype=torch.uint8)


def draw(seed, offset, count=8):
    generator = torch.Generator("cuda").set_state(state(seed, offset))
    return torch.randint(2**31, (count,), device="cuda", generator=generator).tolist()


def test_state_is_cudas_seed_and_offset():
    generator = torch.Generator("cuda").manual_seed(2**63 + 5)
    assert torch.equal(generator.get_state(), state(2**63 + 5, 0))
    torch.rand(1000, device="cuda", generator=generator)
    assert torch.equal(generator.get_state(), state(2**63 + 5, 4))
    generator.set_state(state(7, 400))
    assert (generator.initial_seed(), generator.get_offset()) == (7, 400)
    generator.set_state(state(9, 400)[:8])
    assert (generator.initial_seed(), generator.get_offset()) == (9, 0)


def test_stored_state_keeps_giving_the_same_numbers():
    """Pins the mapping from a state to its draws, which users' checkpoints depend on."""
    assert draw(1234, 40, count=3) == [1972438732, 1636353382, 2140262748]


def test_every_bit_of_seed_and_offset_matters():
    states = [
        (0, 0),
        *((1 << bit, 0) for bit in range(64)),
        *((0, 1 << bit) for bit in range(2, 64)),
    ]
    assert len({tuple(draw(*each)) for each in states}) == len(states)


@pytest.mark.parametrize(
    ("bad", "message"), [(torch.get_rng_state(), "wrong size"), (state(1, 3), "multiple of 4")]
)
def test_bad_state_is_refused_and_changes_nothing(bad, message):
    generator = torch.Generator("cuda").manual_seed(5)
    with pytest.raises(RuntimeError, match=message):
        generator.set_state(bad)
    assert torch.equal(generator.get_state(), state(5, 0))


def test_clone_is_independent_and_graphsafe_state_is_shared():
    generator = torch.Generator("cuda").manual_seed(5)
    clone, shared = generator.clone_state(), torch.Generator("cuda")
    shared.graphsafe_set_state(generator.graphsafe_get_state())
    torch.rand(1, device="cuda", generator=generator)
    assert (clone.get_offset(), shared.get_offset()) == (0, 4)


def test_dropout_draws_from_its_own_device_alone():
    torch.manual_seed(3)
    on_cpu = torch.get_rng_state()
    ones = torch.ones(1000, device="cuda:1")
    launches = _C.launches_of(lambda: [torch.dropout(ones, 0.5, True) for _ in range(2)])
    assert [each["random"] for each in launches if each["random"]] == [(3, 0), (3, 4)]
    assert torch.equal(torch.get_rng_state(), on_cpu)
    assert torch.equal(torch.cuda.get_rng_state(0), state(3, 0))


def test_device_generator_is_refused_for_a_cpu_tensor():
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.empty(2).uniform_(generator=torch.Generator("cuda"))
