import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from adapt import Settings, run_adaptation
from adapt.runs.features import extract
from evals import table2
from evals.adaptation import __main__ as command
from evals.adaptation.dry_run import plan
from evals.adaptation.options import BenchmarkOptions, Calibration, Harm, Sweep
from evals.adaptation.scoring import ROWS, MethodScorer
from evals.adaptation.sweep import run_sweep
from evals.adaptation.tables import MEAN, summarise
from evals.adaptation.tasks import Suite
from evals.calibration.benchmark import evaluate
from evals.calibration.draws import collect
from evals.harm import benchmark
from evals.records import open_records
from evals.speed import commands, fitting, scale
from evals.speed.options import Options as SpeedOptions
from shared.cli import main
from shared.errors import UserError


def write_features(folder, domains, rows=30):
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % 3
    folder.mkdir(exist_ok=True)
    for number, name in enumerate(domains):
        features = 6 * np.eye(8)[labels] + 7 * number * np.eye(8)[0] + rng.normal(size=(rows, 8))
        np.savez(folder / f"{name}.npz", features=features, labels=labels)
    return folder


def write_images(root, paths):
    """Stand-in pixels: one picture, linked under every path."""
    root.mkdir(parents=True, exist_ok=True)
    picture = root.parent / "stand-in.jpg"
    Image.new("RGB", (16, 16), "teal").save(picture)
    for folder in {path.rpartition("/")[0] for path in paths}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        (root / path).hardlink_to(picture)


def test_a_sweep_has_every_row_and_says_what_it_is(tmp_path, capsys):
    folder = write_features(tmp_path / "a_b&c", ["near", "far"], rows=105)
    flags = f"--dataset {folder} --targets FAR --seeds 0 --paper-steps 2 --backbone mine --out {tmp_path}/out"
    main(Sweep, command.run, flags.split())
    table = pd.read_csv(tmp_path / "out/table.csv")
    accuracy = table[table.task == "far"].set_index("row").accuracy
    assert list(accuracy.index) == [row for row in ROWS if row not in ("SHOT", "MCC")]
    assert accuracy["source only"] < 70 and min(accuracy["flow"], accuracy["flow, unseen images"]) > 95
    tex = (tmp_path / "out/table.tex").read_text()
    for text in (" ".join(capsys.readouterr().out.split()), (tmp_path / "out/table.md").read_text(), tex):
        for fact in (
            "Backbone: mine, frozen",
            "held out in turn",
            "no target labels",
            "paper cut to 2 steps",
        ):
            assert fact in text
    assert r"a\_b\&c" in tex and Image.open(tmp_path / "out/plot.png").width > 500


def test_a_sweep_restarts_where_it_stopped_and_notices_new_data(tmp_path, monkeypatch):
    folder = write_features(tmp_path / "data", ["a", "b"])
    options = Sweep(dataset=(str(folder),), protocol="pairs", methods=("mean",), out=tmp_path)
    calls, score = [], MethodScorer.score
    monkeypatch.setattr(MethodScorer, "score", lambda *args: calls.append(args[1]) or score(*args))
    first = run_sweep(options)
    records = tmp_path / "records.jsonl"
    records.write_bytes(records.read_bytes()[:-20])
    pd.testing.assert_frame_equal(run_sweep(options), first)
    assert calls == ["none", "mean", "none", "mean", "mean"]
    assert json.loads(records.read_text().splitlines()[-1])["settings"]["task"] == "b to a"
    write_features(folder, ["b"], rows=33)
    run_sweep(options)
    assert len(calls) == 9
    with open_records(tmp_path, "adapt"), pytest.raises(UserError, match="Another process"):
        run_sweep(options)


def test_a_benchmark_predicts_what_a_run_does(tmp_path):
    folder = write_features(tmp_path / "data", ["a", "b"], rows=90)
    (task,) = Suite(str(folder), BenchmarkOptions(dataset=(), targets=("b",))).tasks()
    features = extract(task.problem)
    benchmarked = MethodScorer(features, "cpu").fit("flow", features.target.matrix, seed=0)
    run = run_adaptation(Settings(str(folder), target="b", out=tmp_path / "run"))
    rows = features.target.matrix
    np.testing.assert_array_equal(run.adapter.transform(rows), benchmarked.transform(rows))


def test_the_error_is_that_of_the_mean_over_seeds():
    scores = pd.DataFrame(
        {"task": list("aabb"), "seed": [0, 1] * 2, "row": "flow", "accuracy": [10, 20, 50, 80]}
    )
    table = summarise(scores).set_index("task")
    assert table.accuracy.to_dict() == {"a": 15, "b": 65, MEAN: 40}
    assert table.error.to_dict() == pytest.approx({"a": 5, "b": 15, MEAN: 10})


def test_bad_sweeps_are_refused_before_anything_is_written(tmp_path):
    options = Sweep(dataset=(str(write_features(tmp_path / "data", ["a", "b"])),), out=tmp_path / "out")
    for change, message in [
        ({"finetune": True}, "needs images"),
        ({"targets": ("c",)}, "Unknown"),
        ({"seeds": ()}, "seeds"),
    ]:
        with pytest.raises(UserError, match=message):
            run_sweep(replace(options, **change))
    assert not options.out.exists()


def test_table2_on_office_homes_official_names_and_counts(kit, tmp_path, capsys):
    lines = [
        line for path in (kit / "lists/office_home").glob("*.txt") for line in path.read_text().splitlines()
    ]
    write_images(tmp_path / "OfficeHomeDataset_10072016", [line.rpartition(" ")[0] for line in lines])
    suite = Suite(
        "office_home", BenchmarkOptions(dataset=(), data_root=tmp_path, backbone="resnet18", image_size=32)
    )
    problems = {task.names["task"]: task.problem for task in suite.tasks()}
    counts = {"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357}
    assert {name: len(problem.target) for name, problem in problems.items()} == counts
    assert all(len(p.sources) == 3 and len(p.target.classes) == 65 for p in problems.values())
    flags = "--dataset office_home --targets art --methods mean --backbone resnet18 --image-size 32"
    places = "--data-root", str(tmp_path), "--out", str(tmp_path / "out")
    main(table2.Table2, table2.command, [*flags.split(), "--tuning", "frozen", *places])
    assert "69.2 ± 0.5" in next(
        line for line in capsys.readouterr().out.splitlines() if "flow (published)" in line
    )


def test_domainnets_official_lists_are_honoured_in_pairs_only(kit, tmp_path):
    """Of the 120,000 listed images, every class keeps those on every fortieth line."""
    root, counts = tmp_path / "domainnet", {}
    for path in (kit / "lists/domainnet").glob("*.txt"):
        lines = path.read_text().splitlines()[::40]
        write_images(root, [line.split()[0] for line in lines])
        (root / path.name).write_text("\n".join(lines))
        counts[path.stem] = len(lines)
    options = BenchmarkOptions(
        dataset=(), data_root=root, targets=("painting",), backbone="resnet18", image_size=32
    )
    (task,) = Suite("domainnet", replace(options, protocol="pairs")).tasks()
    sizes = [len(domain) for domain in task.problem.domains]
    assert sizes == [counts[name] for name in ("clipart_train", "painting_train", "painting_test")]
    (task,) = Suite("domainnet", options).tasks()
    assert (
        task.problem.test is None
        and len(task.problem.target) == counts["painting_train"] + counts["painting_test"]
    )


def test_table2_fine_tunes_by_default_only_on_a_gpu(tmp_path, monkeypatch):
    write_images(tmp_path / "tree", [f"{domain}/{name}/0.jpg" for domain in "ab" for name in "xy"])
    options = table2.Table2(dataset=(str(tmp_path / "tree"),))
    for device, tuning, expected in [
        ("cpu", "auto", False),
        ("cuda", "auto", True),
        ("cuda", "frozen", False),
    ]:
        monkeypatch.setattr("shared.devices.choose_device", lambda _, device=device: torch.device(device))
        resolved = table2.resolve(replace(options, tuning=tuning))
        assert (resolved.finetune, resolved.backbone) == (expected, "resnet50.tv_in1k")


def test_fine_tuning_on_real_images(kit, tmp_path):
    small = {"backbone": "resnet18", "image_size": 32, "finetune": True, "finetune_steps": 1, "seeds": (0,)}
    table = run_sweep(
        Sweep(dataset=(str(kit / "pacs-sample"),), targets=("photo",), methods=(), out=tmp_path, **small)
    )
    assert table.tuning[0] == "fine-tuned to step 1" and "source validation" in table.selection[0]
    assert table.accuracy[0] > 100 / 7 and len(list(tmp_path.glob("backbones/*/backbone.safetensors"))) == 1


def test_the_harm_benchmark_catches_a_shift_of_the_mean(tmp_path):
    folder = write_features(tmp_path / "data", ["a", "b"], rows=90)
    options = Harm(dataset=(str(folder),), targets=("a",), method="mean", seeds=(0,), out=tmp_path)
    np.savez(folder / "b.npz", **np.load(folder / "a.npz"))
    table = benchmark.run_benchmark(options)
    items = table.set_index("case")["items"]
    assert items[["whole", "few-classes", "long-tail", "rare-class"]].tolist() == [90, 30, 36, 32]
    assert 30 <= items["tiny"] < 80 and items["near-copies"] >= 240
    harmed = benchmark.summarise(table).harmed
    assert harmed["few-classes"] == 1 and harmed["whole"] == 0
    options = replace(options, method="flow", cases=("few-classes", "some-unknown"))
    assert benchmark.run_benchmark(replace(options, setting="labels")).worst_label_gain.min() == 0
    assert benchmark.run_benchmark(replace(options, setting="nine-tenths")).gain_spread.max() == 0


def test_the_fitting_benchmark_scores_ours_and_skadas(tmp_path):
    folder = write_features(tmp_path, ["a", "b"], rows=90)
    table = fitting.measure(SpeedOptions(features=(folder / "a.npz", folder / "b.npz"), quick=True))
    accuracy = table.set_index("method").accuracy
    assert min(accuracy["flow"], accuracy["skada CORALAdapter"]) > accuracy["source only"]
    assert np.isnan(accuracy.iloc[-1]) and table.times_faster_than_paper.iloc[-1] == 1


def test_the_synthetic_shift_of_the_scale_benchmark_is_one_that_the_flow_repairs(tmp_path):
    for name in ("source", "target"):
        scale.write_features(tmp_path / f"{name}.npz", 600, 64, 5)
    result = scale._adapt(tmp_path, "cpu")
    assert result["flow"] > result["source_only"] and result["peak_gb"] > 0


def test_commands_are_timed_beside_the_import_and_a_failure_is_not_a_time(tmp_path):
    table = commands.measure(SpeedOptions(quick=True))
    assert table.command[1] == "adapt.run" and table.times_the_import[0] == 1 and (table.seconds > 0).all()
    with pytest.raises(UserError, match="broken"):
        commands._seconds(["-c", "raise SystemExit('broken')"], tmp_path, once=True)


def test_each_collection_is_judged_by_weights_from_the_others(tmp_path):
    first, second = (write_features(tmp_path / name, ["a", "b"], rows=90) for name in ("first", "second"))
    for path in [*first.iterdir(), *second.iterdir()]:
        stored = dict(np.load(path))
        noisy = stored["features"] + 2 * np.random.default_rng(1).normal(size=(90, 8))
        np.savez(path, features=noisy, labels=stored["labels"] + 10 * (path.parent == second))
    draws = list(collect(Calibration(dataset=(str(first), str(second)), draws=4)))
    table = evaluate(draws, tmp_path / "weights")
    assert set(table.collection) == {"first", "second"} and table.gain.mean() > 0
    spoilt = [replace(d, truth=d.truth.roll(1)) if d.names["collection"] == "second" else d for d in draws]
    evaluate(spoilt, tmp_path / "spoilt")
    for name, is_same in (("without-second.json", True), ("without-first.json", False)):
        fitted = (
            json.loads((tmp_path / out / name).read_text())["candidates"] for out in ("weights", "spoilt")
        )
        assert (next(fitted) == next(fitted)) == is_same


def test_other_peoples_methods_run_and_stay_in_the_table(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "class First:\n"
        "    def fit(self, X_source, y_source, X_target): self.label = y_source[0]\n"
        "    def predict(self, X): return [self.label] * len(X)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    folder = write_features(tmp_path / "data", ["a", "b"], rows=90)
    methods = ("mine:First", "shot", "mcc", "CORAL", "DensityReweightAdapter")
    options = Sweep(dataset=(str(folder),), targets=("a",), methods=methods, seeds=(0,), out=tmp_path / "out")
    first = run_sweep(options).query("task == 'a'").set_index("row").accuracy
    assert first["mine:First"] == pytest.approx(100 / 3)
    assert first[["SHOT", "MCC", "skada CORAL"]].min() >= first["source only"] > 50
    again = run_sweep(replace(options, methods=())).query("task == 'a'").set_index("row").accuracy
    assert again.to_dict() == first.to_dict()
    with pytest.raises(UserError, match="Cannot find the method mine:Second"):
        run_sweep(replace(options, methods=("mine:Second",)))


def test_a_dry_run_downloads_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("STRAIGHTFLOW_CACHE", str(tmp_path))
    options = table2.Table2(backbone="resnet18", image_size=32, methods=("flow",), tuning="finetune")
    text = plan(table2.resolve(options))
    assert "586,575 items, 6 domains; 18 fits" in text and "18.5 GB" in text and "0.80 GB in" in text
    assert not list(tmp_path.iterdir())
