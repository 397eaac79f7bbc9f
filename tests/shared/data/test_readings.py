"""Folders and lists that could be misread give their true classes, or a refusal that names the cause."""

import errno
import time

import numpy as np
import pytest

from shared.data.domain import merge
from shared.data.features import large_arrays
from shared.data.inputs import read_domain, read_sources, read_task
from shared.errors import UserError
from shared.runs.atomic import atomic_path


@pytest.fixture
def listing(tmp_path):
    def write(name, *rows):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(rows))
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("folders", "readings"),
    [
        ("train/cat train/dog unsorted", "train, unsorted, or the folders cat, dog"),
        ("valid/2023 valid/2024 invalid/2023 invalid/2024", "invalid, valid, or the folders 2023, 2024"),
        ("art/cat art/dog photo/dog photo/horse", "art, photo, or the folders cat, dog"),
        ("art/images/bus art/images/train photo/bus photo/train", "art, photo, or the folders bus, train"),
        ("bus train/cam1 train/cam2", "bus, train, or the folders cam1, cam2"),
    ],
)
def test_folders_with_two_readings_are_refused(tmp_path, make_images, folders, readings):
    make_images(*(f"{folder}/1.png" for folder in folders.split()))
    with pytest.raises(UserError, match=readings):
        read_sources([tmp_path])


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        ("A B a b", "A B a b"),
        ("11_1 1_11 2_1", "11_1 1_11 2_1"),
        ("train/cat train/dog val/Cat val/DOG", "cat dog"),
        ("cat/train cat/val dog/train dog/val", "cat dog"),
        ("run/clip1 run/clip2 walk/clip3 walk/clip4", "run walk"),
    ],
)
def test_folders_with_one_reading_give_it_in_every_role(tmp_path, make_images, listing, folders, classes):
    make_images(*(f"set/{folder}/1.png" for folder in folders.split()))
    sources, target = read_task([tmp_path / "set"] * 2, tmp_path / "set")
    assert merge(sources).classes == target.classes == classes.split()
    rows = [f"set/{item} {label}" for item, label in zip(target.items, target.labels, strict=True)]
    assert read_domain(listing("all.txt", *rows)).labels == target.labels


@pytest.mark.parametrize("folders", [("1", "2", "3"), ("1", "2", "0"), ("cat", "dog", "eel")])
def test_lists_share_one_numbering(tmp_path, make_images, listing, folders):
    make_images(*(f"{name}/0.png" for name in folders), *(f"flat/{n}.png" for n in range(3)))
    nested = listing("nested.txt", *(f"{name}/0.png {n}" for n, name in enumerate(folders)))
    flat = listing("flat.txt", *(f"flat/{n}.png {n}" for n in range(3)))
    np.savez(tmp_path / "flat.npz", features=np.eye(3), labels=range(3))
    for source, target in ((nested, flat), (flat, nested), (nested, tmp_path / "flat.npz")):
        (ours,), theirs = read_task([source], target)
        assert ours.labels == theirs.labels == ["0", "1", "2"]

    other = listing("other.txt", *(f"{name}/0.png {2 - n}" for n, name in enumerate(folders)))
    (ours,), theirs = read_task([nested], other)
    assert ours.labels == theirs.labels == list(folders)
    with pytest.raises(UserError, match="number theirs differently"):
        read_task([nested, other], flat)


def test_a_listed_folder_is_not_exchanged_for_another(tmp_path, make_images, listing):
    files = make_images("images/0.png", "images/cat/1.png", "0.png")
    for row in ("test_images/0.png,a", "test_images/cat/1.png,a"):
        with pytest.raises(UserError, match="None of the images"):
            read_domain(listing("test.csv", "path,label", row))
    assert read_domain(tmp_path / "test.csv", data_root=tmp_path / "images").files == files[1:2]


def test_the_data_root_wins_and_must_be_used(tmp_path, make_images, listing):
    wanted = make_images("wanted/0.png", "wanted/1.png")
    make_images(*(f"images/{n}.png" for n in range(3)), "t/0.png", "t/1.png", "set/a/1.png", "set/b/1.png")
    path = listing("t.csv", "path,label", "0.png,a", "1.png,b", "2.png,a")
    (source,), _ = read_task([path], tmp_path / "set", tmp_path / "wanted")
    assert (source.files, [entry.item for entry in source.skipped]) == (wanted, ["2.png"])
    with pytest.raises(UserError, match="could be .*images.* or .*t.0.png"):
        read_domain(path)
    with pytest.raises(UserError, match="absent is not a folder"):
        read_domain(path, data_root=tmp_path / "absent")
    with pytest.raises(UserError, match="None of the images .* under"):
        read_domain(path, data_root=tmp_path / "set")
    with pytest.raises(UserError, match="none is read from"):
        read_task([tmp_path / "set"], tmp_path / "set", tmp_path / "wanted")


@pytest.mark.parametrize("mark", ["-1", "-1.0", "NA", "#N/A", "#REF!", "nan"])
def test_marks_for_no_label_are_not_classes(tmp_path, make_images, listing, mark):
    make_images("new/0.png", "cat/0.png", "dog/0.png", "NA/0.png")
    (source,) = read_sources([listing("a.txt", f"new/0.png {mark}", "cat/0.png 0", "dog/0.png 1")])
    assert (source.labels, [entry.reason for entry in source.skipped]) == (
        ["cat", "dog"],
        ["it has no label"],
    )
    np.savez(tmp_path / "a.npz", features=np.eye(3), labels=[-1, 0, 1])
    assert read_domain(tmp_path / "a.npz").labels == ["", "0", "1"]
    assert read_domain(listing("b.txt", "NA/0.png NA")).labels == ["NA"]


def test_class_numbers_may_be_written_as_floats(make_images, listing):
    make_images(*(f"{n}.png" for n in range(4)))
    path = listing("a.csv", "path,label", "0.png,10", "1.png,10.0", "2.png,1.000e+01", "3.png,2.5")
    assert read_domain(path).labels == ["10", "10", "10", "2.5"]


def test_lines_that_are_not_a_path_and_a_label(make_images, listing):
    make_images("#1.png", "a.png", "Route 66/b.png")
    rows = "#1.png cat", "#a.png dog", "# as in a.png", "Route 66/b.png route 66", "a.png\tclass 2"
    assert read_domain(listing("a.txt", *rows)).labels == ["cat", "route 66", "class 2"]
    for label in ("0 1", "cat 3"):
        with pytest.raises(UserError, match="line 1: expected two columns"):
            read_domain(listing("a.txt", f"a.png {label}"))
    domain = read_domain(listing("a.txt", "a.png dog", "#1.png cat", "./a.png cat"))
    assert domain.items == ["#1.png"] and domain.skipped[0].reason == "listed with the labels cat and dog"


@pytest.mark.parametrize("column", ["img_path", "Image ID", "id"])
def test_a_column_of_names_without_extensions(make_images, listing, column):
    files = make_images("images/007.jpg", "images/v1.2.PNG")
    path = listing("a.csv", f"{column},label", "007,a", "v1.2,b")
    assert read_domain(path).files == files
    make_images("images/007.png")
    with pytest.raises(UserError, match="could be 007.jpg or 007.png"):
        read_domain(path)


def test_missing_folders_take_linear_time(tmp_path, make_images, listing):
    make_images("0/a.png")
    for n in range(1, 1500):
        (tmp_path / str(n)).mkdir()
    path = listing("a.txt", "0/a.png x", *(f"gone{n}/a.png x" for n in range(1500)))
    start = time.process_time()
    assert len(read_domain(path).skipped) == 1500
    assert time.process_time() - start < 1.5  # Quadratic search takes ten times as long.


def test_a_full_disk_is_named_with_its_folder(tmp_path, cache, monkeypatch):
    def parts():
        yield np.zeros((1, 2))
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        pytest.raises(UserError, match=f"no room left in .*{tmp_path.name}"),
        atomic_path(tmp_path / "a") as new,
    ):
        new.write_text("a start")
        list(parts())
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(large_arrays, "_LARGEST_IN_MEMORY", 0)
    with pytest.raises(UserError, match=f"no room left in .*{cache.name}"):
        large_arrays.stacked(parts(), (2, 2), float)


@pytest.mark.parametrize(
    ("case", "right"),
    [
        ("folders/train-and-test1", "test1, train, or the folders cat, dog"),
        ("folders/valid-invalid", "invalid, valid, or the folders 2023, 2024"),
        ("folders/two-domains", "art, photo, or the folders cat, dog"),
        ("folders/class-named-train", "bus, train, or the folders cam1, cam2"),
        ("folders/letters", ["A", "B", "a", "b"]),
        ("folders/numbers", ["11_1", "1_11", "2_1"]),
        ("lists/other-folder/test.csv", "None of the images"),
        ("lists/small/three_columns.txt", "expected two columns"),
    ],
)
def test_real_layouts_give_their_classes_or_a_refusal(kit, case, right):
    if isinstance(right, list):
        assert read_domain(kit / "cases" / case).classes == right
    else:
        with pytest.raises(UserError, match=right):
            read_domain(kit / "cases" / case)
