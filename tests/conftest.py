import os
import signal
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("NEARKIN_DATA", "no such folder"))
    if not folder.is_dir():
        pytest.skip("needs the public data sets: set NEARKIN_DATA")
    return folder.resolve()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_works():
    """A background job inherits an ignored SIGINT, which the tests of Ctrl-C would never see."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut files as finely as huge ones are cut, so that small ones take the fast path too."""
    monkeypatch.setattr("nearkin.files.reading._HEAD", 300)
    monkeypatch.setattr("nearkin.files.reading._block_size", lambda *_: 400)
    monkeypatch.setattr("nearkin.files.blocks._TAIL", 150)
