import h5py
import numpy as np
import openpyxl
import pytest

from mkscale import read_structures
from mkscale.errors import InputError
from mkscale.io.targets import Samples, read_targets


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
    assert read_targets(tmp_path / "t.csv", "modulus", Samples.numbered(3)).values.tolist() == [
        1.5,
        -20,
        300,
    ]


@pytest.mark.parametrize("places", [0, 2, 3])
@pytest.mark.parametrize("thousands", [",", ".", " ", "'", "\N{NO-BREAK SPACE}"])
def test_numbers_in_thousands_are_read_back(tmp_path, thousands, places):
    rng, decimal = np.random.default_rng(0), "," if thousands == "." else "."
    values = np.round(rng.choice([-1, 1], 200) * 10 ** rng.uniform(-1, 9, 200), places)
    marks = {ord(","): thousands, ord("."): decimal}
    texts = [f"{value:,.{places}f}".translate(marks) for value in values]
    (tmp_path / "t.csv").write_text("\n".join(["note;modulus", *map("x;{}".format, texts)]))
    found = read_targets(tmp_path / "t.csv", "modulus", Samples.numbered(200)).values
    np.testing.assert_array_equal(found, values)
    (tmp_path / "grid.txt").write_text("\n".join(map("{};0".format, texts)))
    grid = read_structures(tmp_path / "grid.txt", threshold=1000).x
    np.testing.assert_array_equal(np.asarray(grid)[0, :, 0], values > 1000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,modulus\n0,1\n1,\n", "line 3: 'modulus' is empty"),
        ("id,modulus\n0,1\n1,n/a\n", "line 3: 'modulus' holds 'n/a'"),
        ("id,modulus\n0,1\n1,nan\n", "holds 'nan'"),
        ("id,modulus\n0,1,5\n1,2\n", "line 2 has more cells"),
        ('id,modulus\n0,"1,500"\n1,2\n', "decimals or thousands"),
        ('modulus\n"1,500"\n2\n', "decimals or thousands"),
        ("id;modulus\n0;1.500\n1;2,5\n", "decimals or thousands"),
        ("a;modulus\n1.500.000;950\n1;1.200\n", "decimals or thousands"),
        ("a;modulus\nx;892\ny;1.743\n", "decimals or thousands"),
        ("modulus\n1\n", "1 rows.*2 samples"),
        ("a;modulus\n2,5;950\n1;1.200\n", "decimals or thousands"),
        ("id,stress\n0,1\n1,2\n", "no column 'modulus'.*id, stress"),
        ("modulus,modulus\n0,1\n1,2\n", "twice"),
        ("", "no column"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_targets(tmp_path / "t.csv", "modulus", Samples.numbered(2))


@pytest.mark.parametrize(
    ("values", "message"), [([1, np.nan], "nan for sample 1"), ([1, 2, 3], "each of the 2")]
)
def test_a_wrong_array_is_explained(tmp_path, values, message):
    np.savez(tmp_path / "a.npz", y=values)
    with pytest.raises(InputError, match=message):
        read_targets(tmp_path / "a.npz", "y", Samples.numbered(2))


FILES = ["s1.tif", "s2.tif", "s10.tif"]


def paired(tmp_path, content, names=FILES):
    (tmp_path / "t.csv").write_text(content)
    samples = Samples(names, [] if names == ["0", "1", "2"] else names)
    return read_targets(tmp_path / "t.csv", "y", samples).values.tolist()


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("name,y\ns10.tif,3\ns1.tif,1\ns2.tif,2", FILES),
        ("id,y,Probe\n1,3,S10\n2,1, s1 \n3,2,C:\\scans\\S2.TIFF", FILES),
        ("id,y\n3,1\n2,2\n1,3", FILES),  # row numbers name no file
        ("name,y\n020,2\n030,3\n010,1", ["010", "020", "030"]),  # folders of slices
        ("sample,y\n2,2\n3,3\n1,1", ["001", "002", "003"]),
        ("note,y\nc,1\nb,2\na,3", FILES),
        ("sample,y\n10,3\n1,1\n2,2", ["001.png", "002.png", "010.png"]),
        ("hours,y\n2,1\n2,2\n1,3", ["1.png", "2.png", "3.png"]),
        ("file,y\nb/x.png,2\nc/x,3\nscans/a/x.png,1", ["a/x.png", "b/x.png", "c/x.png"]),
        ("name,y\nv1.5,2\nv1.25,1\nv1,3", ["v1.25.npy", "v1.5.npy", "v1.npy"]),
        ("sample,y\nv@0_8,2\nv.tif@8_0,3\nv@0_0,1", ["v.tif@0_0", "v.tif@0_8", "v.tif@8_0"]),
        ("sample,y\n2,3\n0,1\n1,2", ["0", "1", "2"]),
        ("Sample ID,y\n3,3\n1,1\n2,2", ["0", "1", "2"]),
        (",No.,sample,y\n0,1,3,3\n1,2,1,1\n2,3,2,2", ["1.tif", "2.tif", "3.tif"]),
        ("id,Sample No.,y\n1,2.0,3\n2,0.0,1\n3,1.0,2", ["0", "1", "2"]),
        (",y\n2,3\n0,1\n1,2", ["0", "1", "2"]),
        ("sample,y\n10,3\n1,1\n2,2", FILES),
        ("sample,y\n1,1\n2,2\n3,3", FILES),
        ("Label,y\ns3,3\ns1,1\ns2,2", ["s1_seg.tif", "s2.ome.tif", "s3_seg.tif"]),
        (",batch,y\n0,y,1\n1,z,2\n2,y,3", FILES),
        ("name,y\nc,1\nb,2\na,3", ["0", "1", "2"]),  # an array's samples have no names
    ],
)
def test_rows_pair_by_name_or_else_by_order(tmp_path, content, names):
    assert paired(tmp_path, content, names) == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,y\ns1,1\ns2,2", "no row for s10.tif"),
        ("name,y\ns1,1\ns2,2\nS1.tif,3", "line 4 repeats the name 'S1.tif' of line 2"),
        ("Probe,y\ns1,1\ns2,2\ns11,3", "line 4: 'probe' holds 's11', but no sample.*remove that"),
        ("name,y\ns1,1\n,2\ns10,3", "line 3: 'name' holds ''"),
        ("sample,y\n10,3\n1,1\n22,2", "line 4: 'sample' holds '22'"),
        ("rank,y\n10,3\n1,1\n2,2", "'rank' could say which sample"),
        ("sample,file,y\n10,1,3\n1,10,1\n2,2,2", "'sample', 'file' could say"),
        ("file,y\na,1\nb,2\nc,3", "holds 'a'.*s1.tif, s2.tif.*No row fits"),
        ("file,y\ns1.tif@0_0,1\ns1.tif@0_4,2\ns1.tif@4_0,3", "names a tile, so give the `tile`"),
    ],
)
def test_a_missing_or_repeated_name_is_an_error(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        paired(tmp_path, content)


def workbook(path, *rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet("Lab")
    for row in [["Tensile tests"], [], [None, "File", "Y"], *([None, *row] for row in rows)]:
        sheet.append(row)
    book.save(path)
    return path


def test_a_workbook(tmp_path):
    path = workbook(tmp_path / "t.xlsx", ["s10", 1 / 3], [], ["s1", 7], ["s2", "2,5"])
    assert read_targets(path, "y", Samples(FILES, FILES)).values.tolist() == pytest.approx(
        [7, 2.5, 1 / 3]
    )


@pytest.mark.parametrize("value", [None, "n/a", "#DIV/0!", True, "=1+1"])
def test_a_workbooks_wrong_cell_is_named(tmp_path, value):
    path = workbook(tmp_path / "t.xlsx", ["s1", 1], ["s2", value], ["s10", 3])
    cause = ".*a formula with no saved result" if value == "=1+1" else ""
    with pytest.raises(InputError, match=f"sheet 'Lab', row 5: 'y'{cause}"):
        read_targets(path, "y", Samples(FILES, FILES))


@pytest.mark.parametrize("kept", [0, 2000])
def test_a_cut_workbook(tmp_path, kept):
    path = workbook(tmp_path / "t.xlsx", ["s1", 1])
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"t\.xlsx cannot be read"):
        read_targets(path, "y", Samples(FILES, FILES))


@pytest.mark.parametrize(
    ("names", "way"),
    [
        (["vf0.2", "vf0.31", "vf0.125"], "decimal"),
        (["vf@0.2", "vf@0.31", "vf@0.125"], "decimal"),
        (["vf0,2", "vf0,31", "vf0,125"], "decimal"),
        (["vf0p2", "vf0p31", "vf0p125"], "decimal"),
        (["k1e-2", "k1e-3", "k1e-4"], "decimal"),
        (["T_-1", "T_-2", "T_-3"], "signed"),
        (["T5", "T10", "T-5"], "signed"),
        (["a1", "B2", "c3"], "capitals"),
    ],
)
def test_no_pairing_by_an_order_that_another_sort_disputes(tmp_path, names, way):
    files = [f"{name}.tif" for name in names]
    np.savez(tmp_path / "t.npz", y=[1, 2, 3])
    with pytest.raises(InputError, match=f"by order: .*{way}.*column 'name'"):
        paired(tmp_path, "y\n1\n2\n3", files)
    with pytest.raises(InputError, match=way):
        read_targets(tmp_path / "t.npz", "y", Samples([f"{file}@0_0" for file in files], files))
    rows = [f'"{name}",{value}' for value, name in enumerate(names, 1)]
    assert paired(tmp_path, "\n".join(["name,y", *rows[::-1]]), files) == [1, 2, 3]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "names",
    [
        FILES,
        ["scan-1.tif", "scan-2.nii.gz", "scan-10.tif"],
        ["SCAN-1.TIF", "SCAN-2.NII.GZ", "SCAN-10.TIF"],
        ["f0.9.png", "f1.0.png", "f1.1.png"],
    ],
)
def test_one_numbered_series_pairs_by_order_without_a_word(tmp_path, names):
    assert paired(tmp_path, "y\n1\n2\n3", names) == [1, 2, 3]


def test_files_without_numbers_pair_by_order_only_aloud(tmp_path):
    with pytest.warns(UserWarning, match=r"coarse\.tif = 7, fine\.tif = 8, medium\.tif = 9"):
        paired(tmp_path, "sample,y\n1,7\n2,8\n3,9", ["coarse.tif", "fine.tif", "medium.tif"])


@pytest.mark.parametrize(
    "content",
    ['y\n9\n1\n""\n9\n2\n', "y\n1\n2", "sample,y\n3,2\n1,1", "sample,y\n3,2\n2,\n1,1\n0,"],
)
def test_samples_that_are_dropped_may_have_a_row_or_not(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    np.savez(tmp_path / "t.npz", all=[np.nan, 1, 9, 2], kept=[1, 2])
    kept = np.array([False, True, False, True])
    for name, column in [("t.csv", "y"), ("t.npz", "all"), ("t.npz", "kept")]:
        assert read_targets(tmp_path / name, column, Samples("0123", (), kept)).values.tolist() == [
            1,
            2,
        ]


def test_names_beside_an_array_of_targets_pair_it(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["lab/y"], file["lab/names"] = [3, 1.5, 2], ["s10", "s1", "s2"]
    np.savez(tmp_path / "t.npz", y=[3, 1.5, 2], sample=[10, 1, 2])
    for name in ("t.h5", "t.npz"):
        targets = read_targets(tmp_path / name, "y", Samples(FILES, FILES))
        assert targets.values.tolist() == [1.5, 2, 3]
    in_the_source = Samples("012", path=(tmp_path / "t.npz").resolve())
    assert read_targets(tmp_path / "t.npz", "y", in_the_source).values.tolist() == [3, 1.5, 2]


@pytest.mark.parametrize("key", ["file_names", "sample_ids", "Probe"])
def test_any_array_of_text_may_hold_the_names(tmp_path, key):
    names = np.array(["s10", "s1", "s2"])
    np.savez(tmp_path / "t.npz", y=[3, 1, 2], **{key: names}, notes=np.array({}))
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["y"], file[f"about/{key}"] = [[3], [1], [2]], names.astype("S")[:, None]
        file["about/units"] = np.array([b"\xb5m"] * 3)
    for name in ("t.npz", "t.h5"):
        targets = read_targets(tmp_path / name, "y", Samples(FILES, FILES))
        assert targets.values.tolist() == [1, 2, 3]


def test_the_names_of_another_groups_targets_do_not_count(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["a/y"], file["a/name"] = [3, 1, 2], ["s10", "s1", "s2"]
        file["b/y"], file["b/name"] = [2, 3, 1], ["s2", "s10", "s1"]
        file["c/y"] = [1, 2, 3]
    for column in ("a/y", "b/y", "c/y"):
        targets = read_targets(tmp_path / "t.h5", column, Samples(FILES, FILES))
        assert targets.values.tolist() == [1, 2, 3]


def test_pickled_names_are_passed_over_aloud(tmp_path):
    np.savez(tmp_path / "t.npz", y=[1, 2, 3], name=np.array(FILES, object))
    with pytest.warns(UserWarning, match=r"'name' in .* is a pickle.*astype\(str\)"):
        assert read_targets(tmp_path / "t.npz", "y", Samples(FILES, FILES)).paired_by is None


def test_row_numbers_that_the_files_own_contradict(tmp_path):
    files = ["s1.tif", "s3.tif", "s4.tif"]
    with pytest.warns(UserWarning, match=r"sample 3 goes with s4\.tif, not s3\.tif"):
        assert paired(tmp_path, "sample,y\n1,1\n2,2\n3,3", files) == [1, 2, 3]
