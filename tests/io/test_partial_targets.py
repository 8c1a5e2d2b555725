import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mkscale.errors import InputError
from mkscale.io.options import ReadOptions
from mkscale.io.source import open_source
from mkscale.io.targets import Samples, read_columns, read_targets

FILES = [f"s{number}.tif" for number in range(1, 7)]
SCANS, STACK = Samples(FILES, FILES), Samples.numbered(6)
LABELS = "sample,tau1,diffusivity1,fraction0,converged\n"
NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def from_text(content, samples=SCANS, columns=("y",), **options):
        (tmp_path / "t.csv").write_text(content)
        return read_columns(tmp_path / "t.csv", columns, samples, **options)

    return from_text


def test_several_columns_are_paired_together(read):
    found = read("b,name,a\n20,s2,2\n10,s1,1", Samples(FILES[:2], FILES[:2]), ["A", "b"])
    assert found.values.tolist() == [[1, 10], [2, 20]]
    assert (found.paired_by, found.first_pairs) == ("name", "s1.tif = 1 / 10, s2.tif = 2 / 20")
    with pytest.raises(InputError, match="no column 'c' beside 'a'"):
        read("a,b\n1,2", columns=["a", "c"])


def test_a_column_of_whole_targets_is_not_taken_for_names(read):
    found = read("a,b\n1,2\n2,0\n0,1", Samples.numbered(3), ["a", "b"])
    assert found.values.tolist() == [[1, 2], [2, 0], [0, 1]]


@pytest.mark.parametrize(
    ("content", "samples"),
    [
        ("name,y\ns3,7\ns2,5", SCANS),
        ("Probe,hours,y\ns3,1,7\ns2,4,5", SCANS),
        ("id,y\n3,7\n2,5", SCANS),
        ("name,y\ns3,7\ns2,5\ns1,\ns4,NA\ns5,nan", SCANS),
        ("sample,y\n1,\n2,5\n3,7", SCANS),
        ("sample,y\n0,\n1,5\n2,7", STACK),
        ("sample,y\n6,\n2,5\n3,7", STACK),
        ("sample,y,fraction0,converged\n1,5,0.5,True\n2,7,0.5,True", STACK),
        ("note,y\na,\nb,5\nc,7\nd,\ne,\nf,", SCANS),  # Each sample has a row, so order counts.
    ],
)
def test_samples_without_a_label_get_nan(read, content, samples):
    found = read(content, samples, labelled_only=True)
    assert_array_equal(found.values[:, 0], [NAN, 5, 7, NAN, NAN, NAN])
    assert "nan" not in found.first_pairs
    with pytest.raises(InputError, match="`labelled_only`"):
        read(content, samples)


@pytest.mark.parametrize(
    ("content", "samples", "message"),
    [
        ("y\n5\n7", SCANS, "2 rows.*6 samples.*column 'sample'"),
        (",y\n0,5\n1,7", STACK, "2 rows"),
        ("id,y\n1,5\n2,7", SCANS, "2 rows"),
        ("hours,y\n4,5\n2,7", SCANS, "2 rows"),
        ("name,y", SCANS, "0 rows"),
        ("sample,y\n4,5\n2,7", STACK, "from 0 or from 1"),
        ("name,y\ns1,5\ns9,7", SCANS, "'s9', but no sample"),
        ("name,y\ns1,5\ns2,high", SCANS, "holds 'high'"),
        ("name,y\n,GPa\ns2,5", SCANS, "holds 'GPa'"),
        ("name,y\ns1,\ns2,", SCANS, "no value of 'y' for any sample"),
    ],
)
def test_a_partial_table_is_never_guessed_at(read, content, samples, message):
    with pytest.raises(InputError, match=message):
        read(content, samples, labelled_only=True)


@pytest.mark.parametrize("content", ["name,y\ns1,5", "y\n5", "y,a\n" + ",a\n" * 6])
def test_a_study_is_not_advised_of_an_option_that_it_lacks(read, tmp_path, content):
    with pytest.raises(InputError, match="`labelled_only`"):
        read(content)
    with pytest.raises(InputError) as raised:
        read_targets(tmp_path / "t.csv", "y", SCANS)
    assert "labelled" not in str(raised.value)


def test_why_a_label_is_missing(read):
    rows = "s1.tif,2,0.2,0.4,True\ns2.tif,inf,0,0.1,True\ns3.tif,,,0.4,False\ns4.tif,,,0.4,"
    found = read(LABELS + rows, columns=["tau1", "diffusivity1"], labelled_only=True)
    assert_array_equal(found.values, [[2, 0.2], [NAN, 0], *[[NAN, NAN]] * 4])
    assert found.unconverged.tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize("dropped", ["s1,9", "s1,9\ns4,9", "s1,\ns4,9\ns6,9"])
def test_a_partial_table_may_have_rows_of_dropped_samples(read, dropped):
    samples = Samples(FILES, FILES, np.array([0, 1, 1, 0, 1, 0], bool))
    found = read(f"name,y\n{dropped}\ns5,5\ns2,2", samples, labelled_only=True)
    assert_array_equal(found.values[:, 0], [2, NAN, 5])


def test_arrays_with_gaps(tmp_path):
    a, b = [1, NAN, 3, 4, 5, 6], [NAN, 2, 3, 4, 5, 6]
    np.savez(tmp_path / "t.npz", a=a, b=b)
    found = read_columns(tmp_path / "t.npz", ["b", "a"], STACK, labelled_only=True)
    assert_array_equal(found.values.T, [b, a])
    with pytest.raises(InputError, match=r"nan for sample 1.*`labelled_only`"):
        read_columns(tmp_path / "t.npz", ["a"], STACK)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["a"], file["b"], file["name"] = [3, 1], [NAN, 10], ["s3", "s1"]
    found = read_columns(tmp_path / "t.h5", ["a", "b"], SCANS, labelled_only=True)
    assert_array_equal(found.values[:4], [[1, 10], [NAN, NAN], [3, NAN], [NAN, NAN]])


def test_one_array_is_not_several_columns(tmp_path):
    np.save(tmp_path / "t.npy", np.arange(6))
    with pytest.raises(InputError, match="single array"):
        read_columns(tmp_path / "t.npy", ["a", "b"], STACK)


@pytest.mark.parametrize("name", ["data.h5", "data.npz"])
def test_several_targets_in_the_structures_own_file(tmp_path, name):
    arrays = {"x": np.zeros((3, 4, 4), np.uint8), "a": [1, 2, 3], "b": [[4], [NAN], [6]]}
    np.savez(tmp_path / "data.npz", **arrays)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.update(arrays)
    source = open_source(tmp_path / name, ReadOptions(shape=(4, 4)), other_keys=["a", "b"])
    found = read_columns(tmp_path / name, ["a", "b"], Samples.of(source), labelled_only=True)
    assert_array_equal(found.values, [[1, 4], [2, NAN], [3, 6]])


@pytest.mark.filterwarnings("error::UserWarning")
def test_labels_of_larger_tiles_are_noticed(read):
    def table(ys, xs):
        return "sample,y\n" + "\n".join(f"a.tif@{y}_{x},1" for y in ys for x in xs)

    steps = range(0, 64, 8)
    tiles = Samples([f"a.tif@{y}_{x}" for y in steps for x in steps], ["a.tif"])
    read(table([16], steps), tiles, labelled_only=True)
    with pytest.warns(UserWarning, match="16 voxels apart.*larger tiles"):
        read(table(steps[::2], steps[::2]), tiles, labelled_only=True)
