import pytest
from commands import loans


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder, with tables to classify, to regress on, and to predict."""
    monkeypatch.chdir(tmp_path)
    loans().drop(columns="margin").to_csv("loans.csv", index=False)
    loans().drop(columns="risk").to_csv("margins.csv", index=False)
    loans(30, seed=1).to_csv("new.csv", index=False)
    return tmp_path


@pytest.fixture(params=["classic", "auto"])
def method(request):
    return request.param
