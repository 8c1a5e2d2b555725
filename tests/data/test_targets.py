import numpy as np
import pytest

from mkscale.data.targets import read_array_targets, read_table_targets
from mkscale.errors import InputError


@pytest.mark.parametrize(
    "content",
    [
        b"id,modulus\n0,1.5\n1,-20\n2,3e2\n",
        b"modulus\n1.5\n-20\n300",
        b"modulus\r1,5\r-20\r300\r",
        b"\xef\xbb\xbfModulus ;id\r\n1,5;0\r\n-20;1\r\n;\r\n300,0;2\r\n\r\n",
        b'Modulus\n\n"id", "modulus"\n"a,b","1.5"\n1, -20\n2,300\n',
        b"L\xe4nge|modulus\n0|1.5\n1|-20\n2|300\n",
        "id\tmodulus\n0\t1.5\n1\t\N{MINUS SIGN}20\n2\t300\n".encode("utf-16"),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    assert read_table_targets(tmp_path / "t.csv", "modulus", 3).tolist() == [1.5, -20, 300]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,modulus\n0,1\n1,\n", "line 3: 'modulus' is empty"),
        ("id,modulus\n0,1\n1,n/a\n", "line 3: 'modulus' holds 'n/a'"),
        ("id,modulus\n0,1\n1,nan\n", "holds 'nan'"),
        ("id,modulus\n0,1,5\n1,2\n", "line 2 has more cells"),
        ('id,modulus\n0,"1,500"\n1,2\n', "decimals or thousands"),
        ('modulus\n"1,500"\n2\n', "decimals or thousands"),
        ("id,modulus\n0,1\n", "1 rows.*2 samples"),
        ("id,stress\n0,1\n1,2\n", "no column 'modulus'.*id,stress"),
        ("modulus,modulus\n0,1\n1,2\n", "twice"),
        ("", "no column"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_table_targets(tmp_path / "t.csv", "modulus", 2)


@pytest.mark.parametrize(
    ("values", "message"), [([1, np.nan], "nan for sample 1"), ([1, 2, 3], "each of the 2")]
)
def test_a_wrong_array_is_explained(tmp_path, values, message):
    np.savez(tmp_path / "a.npz", y=values)
    with pytest.raises(InputError, match=message):
        read_array_targets(tmp_path / "a.npz", "y", 2)
