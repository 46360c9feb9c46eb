import os

import pytest

import op_tools


@pytest.fixture(autouse=True)
def fresh_tools(tmp_path, monkeypatch):
    """Each test has its own working directory and results, and none of the tools' variables."""
    for name in list(os.environ):
        if name.startswith("OP_") or "AUTOCOMPARE" in name or "DTYPE_CAST" in name:
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    yield
    op_tools.reset()
