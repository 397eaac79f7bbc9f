import shutil
import socket
from pathlib import Path

import pytest

from demos.app.__main__ import Options, run
from demos.app.catalogue import find_runs
from demos.toy.flows import BUNDLED as TOY
from shared.cli import main
from shared.errors import UserError

BUNDLED = ["cat2dog", "cat2wild", "dog2cat", "dog2wild", "horse2zebra", "wild2cat", "wild2dog", "zebra2horse"]
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_bundled_model_is_all_that_a_new_user_has():
    for given in ([], ["cat2dog"]):
        catalogue = find_runs(given)
        assert list(catalogue["translation"]) == BUNDLED
        assert not catalogue["adapt"] and not catalogue["generation"]


def test_every_folder_is_offered_once_under_a_name_of_its_own(tmp_path):
    for folder in ("cat2dog", "runs/cat2dog", "runs/sweep/first"):
        shutil.copytree(FIXTURES / "translation-1", folder)
    shutil.copytree(FIXTURES / "generation-1", "runs/noise")
    catalogue = find_runs(["cat2dog", "runs/sweep/first/", tmp_path / "runs/noise"])
    assert list(catalogue["translation"]) == [*BUNDLED, str(tmp_path / "cat2dog"), "first", "runs/cat2dog"]
    assert list(catalogue["generation"]) == ["noise"]


def test_a_run_that_cannot_be_shown_is_left_out_if_found_and_refused_if_given(caplog):
    shutil.copytree(TOY, "runs/toy")
    shutil.copytree(FIXTURES / "generation-1", "runs/young", ignore=shutil.ignore_patterns("*.safetensors"))
    Path("runs/broken").mkdir()
    Path("runs/broken/run.json").write_text("{")
    assert not find_runs()["generation"]
    assert "young" in caplog.text and "broken" in caplog.text and "toy" not in caplog.text
    causes = {"toy": "kind 'toy'", "young": "no finished model", "broken": "damaged", "absent": "not a run"}
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            find_runs([f"runs/{name}"])


def test_an_impossible_port_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(Options, run, ["--port", "70000"])
    assert "between 1 and 65535" in capsys.readouterr().err


def test_a_taken_port_is_named(capsys, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")  # So that the app's own setting is undone afterwards.
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit):
        main(Options, run, ["--port", str(taken.getsockname()[1])])
    assert "choose another --port" in capsys.readouterr().err
