import pytest


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """The tensors are tiny, and PyTorch's idle threads would spin on the cores that the tests need."""
    torch = pytest.importorskip("torch", reason="`make test-frameworks` runs it")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
