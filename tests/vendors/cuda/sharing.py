"""Sends CUDA tensors to another process, and checks that both see writes."""

import torch
import torch.multiprocessing as mp

from tests.vendors.cuda.native_checks import MIB, filled, values_of


def receive(inbox, outbox):
    small, large, tail = inbox.get()
    outbox.put([values_of(each) for each in (small, large)])
    tail.copy_(filled(MIB, 7))
    torch.cuda.synchronize()
    outbox.put("written")
    inbox.get()
    outbox.put(values_of(small))
    del small, large, tail
    outbox.put("dropped")


def share(prepare=lambda: None, is_in_place=True):
    """`prepare` runs in the sender alone. CUDA has not been initialised yet."""
    context = mp.get_context("fork")
    inbox, outbox = context.SimpleQueue(), context.SimpleQueue()
    receiver = context.Process(target=receive, args=(inbox, outbox), daemon=True)
    receiver.start()
    outbox._writer.close()  # So that a receiver that fails ends the wait for it.
    prepare()

    neighbours = filled(1000, 9), filled(3 * MIB, 9)
    small, large = filled(100, 1), filled(45 * MIB, 2)
    address = large.data_ptr()
    inbox.put((small, large, large[-MIB:]))
    assert outbox.get() == [{1}, {2}] and outbox.get() == "written"
    assert (large.data_ptr() == address) == is_in_place
    assert values_of(large[:-MIB]) == {2} and values_of(large[-MIB:]) == {7}
    assert [values_of(each) for each in neighbours] == [{9}, {9}]

    small.copy_(filled(100, 3))
    torch.cuda.synchronize()
    del small, large, neighbours
    torch.cuda.empty_cache()
    assert not is_in_place or torch.cuda.memory_allocated() >= 45 * MIB, "the receiver has it"
    inbox.put(None)
    assert outbox.get() == {3} and outbox.get() == "dropped"
    receiver.join()
    torch.cuda.ipc_collect()
    assert receiver.exitcode == 0 and torch.cuda.memory_allocated() == 0


if __name__ == "__main__":
    share()
    print("ok")
