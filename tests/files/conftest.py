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
