"""CycleGAN's pairs, through the real client, from a stand-in for their host on this machine."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from shared.data.datasets import cyclegan
from shared.data.datasets.image_sets import open_image_pair
from shared.errors import UserError

ARCHIVE = "summer2winter_yosemite"


@pytest.fixture
def host(tmp_path, monkeypatch):
    for part, count in (("trainA", 4), ("trainB", 3), ("testA", 2), ("testB", 1)):
        (tmp_path / "sets" / ARCHIVE / part).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (4, 4)).save(tmp_path / "sets" / ARCHIVE / part / f"{number}.jpg")
    shutil.make_archive(str(tmp_path / ARCHIVE), "zip", tmp_path / "sets")
    monkeypatch.setenv("STRAIGHTFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        monkeypatch.setattr(cyclegan, "HOME", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path
        server.shutdown()


def shape(pair):
    return [(side.name, len(side.train), len(side.held_out)) for side in pair]


def test_a_pair_is_downloaded_once_for_both_directions(host):
    assert shape(open_image_pair("summer2winter")) == [("summer", 4, 2), ("winter", 3, 1)]
    (host / f"{ARCHIVE}.zip").unlink()
    assert shape(open_image_pair("Winter2Summer")) == [("winter", 3, 1), ("summer", 4, 2)]


@pytest.mark.parametrize("root", ["sets", f"sets/{ARCHIVE}"])
def test_the_root_is_the_pairs_folder_or_its_parent(host, root):
    assert shape(open_image_pair("winter2summer", host / root)) == [("winter", 3, 1), ("summer", 4, 2)]
    assert not (host / "cache" / "datasets").exists()


def test_failures_name_their_remedy_and_leave_nothing_behind(host):
    with pytest.raises(UserError, match="horse2zebra is not in"):
        open_image_pair("horse2zebra", host / "sets")
    with pytest.raises(UserError, match="404.*data_root"):
        open_image_pair("horse2zebra")
    whole = (archive := host / f"{ARCHIVE}.zip").read_bytes()
    archive.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(UserError, match="Could not download"):
        open_image_pair("summer2winter")
    archive.write_bytes(whole)
    assert shape(open_image_pair(ARCHIVE))[0] == ("summer", 4, 2)
