import pytest

from nearkin.files.tables import ReadOptions, read_table


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    def read(content, keep=(), expected=None, keep_words=(), **options):
        options["keep"] = keep_words
        return read_table(save(content), ReadOptions(**options), keep=keep, expected=expected)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut files as finely as huge ones are cut, so that small ones take the fast path too."""
    monkeypatch.setattr("nearkin.files.reading._HEAD", 300)
    monkeypatch.setattr("nearkin.files.reading._block_size", lambda *_: 400)
    monkeypatch.setattr("nearkin.files.blocks._TAIL", 150)
