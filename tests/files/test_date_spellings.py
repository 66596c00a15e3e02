import pandas as pd
import pytest

from nearkin.files.tables import read_table


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-01-31 10:00:00 UTC", "2024-01-31 10:00"),
        ("2024/01/31 3:04:05 PM GMT+1", "2024-01-31 14:04:05"),
        ("Wed, 31 Jan 2024 10:00:00 GMT", "2024-01-31 10:00"),
        ("Wednesday, January 31st, 2024", "2024-01-31"),
        ("4th Sept 2024", "2024-09-04"),
    ],
)
def test_flourishes(cell, moment, tmp_path):
    (tmp_path / "table.csv").write_text(f'size,seen\n1.5,"{cell}"\n2.5,"{cell}"\n')
    assert read_table(str(tmp_path / "table.csv")).frame.seen.tolist() == [pd.Timestamp(moment)] * 2
