"""Sends tensors to a spawned child. The argument says whether writes should be shared."""

import sys
import weakref

import torch
import torch.multiprocessing as mp


def child(inbox, outbox):
    whole, tail, empty = inbox.get()
    tail.add_(10)
    outbox.put((whole.device.index, tail.tolist(), empty.shape))
    del whole, tail
    outbox.put("dropped")
    inbox.get()
    outbox.put(inbox.get().tolist())
    inbox.get()


def main(is_shared):
    # Imported here, so that only what it is sent can bring the device to the child.
    import torch_dipu

    context = mp.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.SimpleQueue()
    process = context.Process(target=child, args=(inbox, outbox), daemon=True)
    process.start()

    whole = torch.arange(4.0).dipu(1)
    inbox.put((whole, whole[2:], whole.new_empty(0, 3)))
    assert outbox.get() == (1, [12, 13], (0, 3))
    assert whole.tolist() == ([0, 1, 12, 13] if is_shared else [0, 1, 2, 3])

    assert outbox.get() == "dropped"
    storage = weakref.ref(whole.untyped_storage())
    del whole
    torch_dipu._patches.sharing.collect()
    assert storage() is None, "the sender lets go once the receiver has"

    # The child starts to read only after the sender has dropped its own reference.
    inbox.put(None)
    inbox.put(torch.full((2,), 5.0).dipu())
    torch_dipu._patches.sharing.collect()
    assert outbox.get() == [5, 5]
    inbox.put(None)
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    main(sys.argv[1] == "shared")
