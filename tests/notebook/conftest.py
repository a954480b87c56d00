import pytest

from tests.notebook.kernels import FrontEnd, install_kernels


@pytest.fixture(scope="session")
def kernel_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("kernels")
    install_kernels(home)
    return home


@pytest.fixture
def kernelspecs(kernel_home, monkeypatch):
    monkeypatch.setenv("JUPYTER_PATH", str(kernel_home))
    monkeypatch.setenv("IPYTHONDIR", str(kernel_home / "ipython"))


@pytest.fixture
def front_end(kernelspecs, request):
    with FrontEnd(getattr(request, "param", "python3")) as started:
        yield started
