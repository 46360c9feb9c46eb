"""Waits for a stream of `sim` that is held still."""

import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist

from tests.support.set_ups import (
    SIM,
    under,
)
from tests.vendors.sim.controls import held

pytestmark = [pytest.mark.fresh, under(SIM)]


@pytest.fixture
def stream():
    return torch.cuda.current_stream()


@pytest.fixture
def source():
    return torch.ones(4, device="cuda")


def test_ctrl_c_interrupts_a_wait_and_the_program_goes_on(stream, source):
    """The timer's handler is Ctrl-C's, and nothing else could end these waits."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with held(stream):
        target = torch.empty_like(source).copy_(source)
        event = stream.record_event()
        for wait in (
            stream.synchronize,
            event.synchronize,
            torch.cuda.synchronize,
            target.cpu,
            target.sort,
        ):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                wait()
    assert target.sum().item() == 4


@under(SIM.but(DIPU_DEVICE_MEMORY="64MiB"))
def test_ctrl_c_interrupts_copies_the_allocator_and_backward(stream, source):
    def interrupted(wait):
        is_over = threading.Event()

        def press():  # Until it works: autograd's thread listens only once it has waited.
            while not is_over.wait(0.2):
                os.kill(os.getpid(), signal.SIGINT)

        presser = threading.Thread(target=press)
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            try:
                presser.start()
                wait()
            finally:
                is_over.set()
        presser.join()

    def reuse_a_held_block():
        with torch.cuda.Stream():
            torch.empty(40 << 20, dtype=torch.uint8, device="cuda").record_stream(stream)
            torch.empty(40 << 20, dtype=torch.uint8, device="cuda")

    weight = source.clone().requires_grad_()
    loss = weight.sin().sum()
    seed = torch.ones_like(loss)
    with held(stream):
        source.neg()
        for wait in (
            source[0].item,
            source.tolist,
            lambda: source.copy_(torch.ones(4)),
            lambda: loss.backward(seed, retain_graph=True),
            reuse_a_held_block,
        ):
            interrupted(wait)
    loss.backward()
    assert torch.allclose(weight.grad.cpu(), torch.ones(4).cos())


def test_one_ctrl_c_just_before_a_wait_in_backward_ends_it(stream, source):
    def press_then_wait(gradient):
        pressed.append(signal.raise_signal(signal.SIGINT))
        stream.synchronize()

    pressed = []
    weight = source.clone().requires_grad_()
    middle = weight * 2
    middle.register_hook(press_then_wait)
    seed = torch.ones_like(middle)
    with held(stream), pytest.raises(KeyboardInterrupt):
        middle.backward(seed)
    assert len(pressed) == 1 and weight.grad is None


@under(SIM.but(GLOO_SOCKET_IFNAME="lo"))
def test_a_collective_in_a_signal_handler_that_interrupts_another_is_refused(stream, source):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    signal.signal(signal.SIGALRM, lambda *_: dist.barrier())
    dist.all_reduce(source)
    with held(stream), pytest.raises(RuntimeError, match="from a signal handler"):  # noqa: PT012
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        dist.all_reduce(source)
    dist.all_reduce(source)
    assert source.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("set_up", "is_synchronous"),
    [(SIM.but(DIPU_SYNC_EXEC_MODE=int(on)), on) for on in (False, True)],
)
def test_only_synchronous_mode_waits_for_a_queued_copy(stream, source, is_synchronous):
    copier = threading.Thread(target=torch.empty_like(source).copy_, args=[source])
    with held(stream):
        copier.start()
        copier.join(0.2 if is_synchronous else None)
        assert copier.is_alive() is is_synchronous
    copier.join()
