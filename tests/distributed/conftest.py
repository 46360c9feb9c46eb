import pytest
import torch.distributed as dist

from tests.distributed.support import TIMEOUT, new_store, start


@pytest.fixture(scope="module")
def world():
    start()
    yield
    dist.destroy_process_group()


@pytest.fixture
def signals():
    """A store by which ranks force an order on each other."""
    store = new_store()
    store.set_timeout(TIMEOUT)
    return store
