"""Whole scenes: the pairs, the critic, the renderer, and a small run through the commands."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from evals.scenes.__main__ import run as compare
from evals.scenes.options import Options as Comparison
from evals.scenes.speed import cyclegan_generator
from shared.data.pixels.batches import to_tensor
from shared.errors import UserError
from shared.nets.appearance import APPEARANCE, appearance, measured_appearance
from shared.nets.bilateral import bilateral_mean
from shared.nets.codes import one_way
from shared.nets.gate import Gate, matte
from shared.nets.local_field import LocalField, LocalFieldConfig
from shared.nets.renderer import NOISES, Renderer, RendererConfig, pattern
from translate.core.photos import Box
from translate.domains import Origin
from translate.model import Translator
from translate.pipeline import train_translator
from translate.scenes.anchors import Anchors, _pattern_left
from translate.scenes.correspondence import find_moves
from translate.scenes.critic import ConditionalHead
from translate.scenes.crops import SceneCrops
from translate.scenes.drawing import look_noise, working_grid
from translate.scenes.enlarging import enlarged

GRASS, HORSE, ZEBRA, SEA = range(4)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def scenes(layouts, generator):
    """Codes of 4 × 4 things. Horses and zebras are alike in content, and a zebra has more contrast."""
    things = torch.zeros(4, 8 + APPEARANCE)
    things[GRASS, 0] = things[SEA, 1] = things[HORSE, 2] = things[ZEBRA, 2] = 4
    things[HORSE, 3], things[ZEBRA, 3], things[ZEBRA, 8], things[SEA, -1] = -1, 1, 3, 2
    codes = things[layouts].permute(0, 3, 1, 2)
    return codes + 0.05 * torch.randn(codes.shape, generator=generator)


def test_horses_move_to_zebras_and_what_has_no_counterpart_stays():
    horses, zebras = torch.full((2, 30, 4, 4), GRASS)
    horses[:, 1, 1:3], zebras[:, 2, :3], horses[::3, 3] = HORSE, ZEBRA, SEA
    forth, back = find_moves(scenes(horses, seeded(1)), scenes(zebras, seeded(2)), 6, seeded())
    moves = forth.moves.float().mean(1).permute(0, 2, 3, 1)
    assert moves[horses == HORSE].mean(0)[[3, 8]].tolist() == pytest.approx([2, 3], abs=0.15)
    assert moves[horses != HORSE].abs().max() < 0.3
    assert back.moves[:, :, 8, 2, :3].float().mean() == pytest.approx(-3, abs=0.15)


def test_a_look_tells_the_targets_kinds_apart():
    """Half of the target is bright and half is not, so no single move is right."""
    source, target = (scenes(torch.full((40, 4, 4), GRASS), seeded(n)) for n in (1, 2))
    target[::2, -3:] += 2
    forth, _ = find_moves(source, target, 10, seeded())
    brightening, look = forth.moves[:, :, -3:].float().mean((2, 3, 4)), forth.looks[..., 1]
    assert np.corrcoef(brightening.flatten(), look.flatten())[0, 1] > 0.8
    assert brightening[look > 0.5].mean() - brightening[look < -0.5].mean() > 1


@pytest.mark.parametrize(("width", "band"), [(1, 0), (2, 1), (4, 2)])
def test_stripes_show_in_the_band_of_their_width(width, band):
    stripes = (0.5 - torch.arange(64) // width % 2).expand(1, 3, 64, 64)
    measured = measured_appearance(stripes + 0.25, 16)[0, :, 1, 1]
    assert measured[:3].argmax() == band and measured[3:].tolist() == pytest.approx([1, 1, 1])


def test_the_renderer_changes_nothing_far_from_a_move():
    torch.manual_seed(0)
    renderer, moves = Renderer(RendererConfig(11, (16, 8, 8, 8))), torch.zeros(4, 11, 4, 6)
    appearance(moves)[:, :, 1, 1] = 2
    renderer.gate.fit(moves, False)
    photos, noise = torch.rand(4, 3, 64, 96), torch.randn(4, NOISES, 32, 48)
    change = renderer(photos, torch.randn_like(moves), moves, torch.zeros(4, dtype=torch.bool), noise)
    assert change[..., 16:32, 16:32].abs().mean() > 1e-3
    assert not change[..., 40:].any() and not change[:, :, 40:].any()


def test_a_wide_pattern_is_measured_within_the_matte_and_costs_while_it_is_left():
    stripes = (torch.arange(128) // 8 % 2 - 0.5).expand(1, 3, 128, 128)
    inside = torch.zeros(1, 1, 128, 128)
    inside[..., :64, :] = 1
    photo, plain = (torch.where(inside > 0, coat, 1.0) for coat in (stripes, 0 * stripes))
    assert (pattern(photo, inside) - stripes)[..., :64, 16:-16].abs().max() < 0.05
    left = [_pattern_left(photo, result, inside, inside) for result in (photo, (photo + plain) / 2, plain)]
    assert left == pytest.approx([0.5**5, 0.5**7, 0], rel=0.15, abs=1e-4)
    assert _pattern_left(photo, photo, 0 * inside, inside) == 0


def test_the_bilateral_mean_is_a_gaussian_kernels():
    values, traits = torch.randn(2, 1, 3, 4, 5, generator=seeded())
    points = torch.cat(
        [traits[0].flatten(1).T, torch.cartesian_prod(torch.arange(4), torch.arange(5)) / 2], 1
    )
    expected = values[0].flatten(1) @ (-torch.cdist(points, points).square() / 2).softmax(0)
    torch.testing.assert_close(bilateral_mean(values, traits, 2).view(3, 20), expected, atol=1e-4, rtol=0)


def test_the_matte_spares_the_sky_that_shares_a_subjects_tokens():
    photo, gates = torch.full((1, 3, 128, 128), 0.7), torch.zeros(1, 1, 8, 8)
    photo[..., 48:80, 48:80], gates[..., 2:6, 2:6] = -0.5, 1
    allowed = matte(photo, gates, 3)[0, 0]
    assert allowed[13:19, 13:19].min() > 0.99 and allowed[:11].max() < 0.05
    assert matte(photo, torch.ones_like(gates), 3).min() == 1


@pytest.mark.parametrize(("sky", "opening"), [(1, 0), (6, 1)])
def test_woods_that_change_a_quarter_as_much_as_the_sky_count_only_at_dusk(sky, opening):
    gate, moves = Gate(11, 0.38, 0.55), torch.zeros(4, 11, 4, 4)
    moves[:, -3:, :2], moves[:, -3:, 2:] = -sky, -sky / 4
    gate.fit(moves, False)
    assert gate(moves, torch.tensor([False]))[0, 0, :, 0].tolist() == [1, 1, opening, opening]


def test_light_and_hue_each_go_as_far_as_the_target_lies():
    """The moves go two thirds of the way in contrast, and all of it in hue."""
    way, move = torch.tensor([[1.5, 0, 0, 1, 0, -1], [1, 0, 0, 1, 0, -1]]).view(2, 1, 6, 1, 1)
    ends = ((0 * way, move), (way, -move))
    sides = [SceneCrops(None, codes, moves[None], torch.ones(1, 1, 1, 1), 1, False) for codes, moves in ends]
    torch.testing.assert_close(Anchors(sides).asked(0 * way, move, torch.tensor([False])), way)


def test_swapped_networks_do_forwards_what_they_did_backwards():
    torch.manual_seed(0)
    field, renderer = LocalField(LocalFieldConfig(11, 16, 1, 4)), Renderer(RendererConfig(11, (16, 8, 8, 8)))
    torch.nn.init.normal_(field.last.weight)
    codes, photos, noise = torch.randn(1, 15, 2, 2), torch.rand(1, 3, 32, 32), torch.randn(1, NOISES, 16, 16)
    renderer.gate.fit(2 * codes[:, :11], True)

    def drawn(backwards):
        moves = one_way(field, backwards)(codes, torch.zeros(1))[:, :11]
        return renderer(photos, codes[:, :11], moves, torch.tensor([backwards]), noise)

    expected = drawn(True)
    assert not torch.allclose(drawn(False), expected, atol=1e-3)
    field.swap_directions()
    renderer.swap_directions()
    torch.testing.assert_close(drawn(False), expected)


def test_the_critic_compares_a_place_with_its_own_cluster():
    real, groups = torch.zeros(8, 3, 2, 2), torch.zeros(8, 4, 2, 2)
    real[:4], real[4:], groups[:4, 0], groups[4:, 1], groups[:, 2] = 1, -1, 1, 1, 1
    head = ConditionalHead(real, groups, 4)
    assert head(real, groups, real, groups)["texture"] < 1e-6
    assert head(real.flip(0), groups, real, groups)["texture"] > 1


def test_enlarged_stripes_are_sharp_and_the_rest_of_the_photo_stays():
    pixels = np.random.default_rng(0).integers(124, 132, (256, 256, 3), dtype=np.uint8)
    photo, box = Image.fromarray(pixels), Box(0, 0, 256, 256)
    before = to_tensor(np.array(photo.resize((64, 64)))[None])
    after, stripes = before.clone(), (1.5 * torch.sin(torch.arange(24) * torch.pi / 4 + 0.4)).clamp(-1, 1)
    after[..., :24] = 0.7 * stripes
    result = enlarged(before, after, box).blend(photo, box)
    plain = np.array(Image.fromarray(((after[0, 0] + 1) * 127.5).numpy()).resize((256, 256), Image.BICUBIC))
    steepest = [np.abs(np.diff(image[:, 16:80].mean(0))).max() for image in (result[..., 0], plain)]
    assert steepest[0] > 1.3 * steepest[1]
    assert np.array_equal(result[:, 112:], pixels[:, 112:])


@pytest.mark.parametrize("size", [(256, 256), (4000, 3000), (30_000, 40), (5, 9), (1, 100_000)])
def test_the_working_copy_is_bounded(size):
    rows, columns = working_grid(Box(0, 0, *size), 16)
    assert min(rows, columns) >= 1 and 256 <= rows * columns <= 3 * 256 * 1.4


def test_the_look_is_standard_normal_over_seeds_and_survives_small_changes():
    codes = torch.randn(1, 67, 5, 7, generator=seeded())
    looks = torch.cat([look_noise(codes, seed) for seed in range(500)])
    assert looks.mean(0).abs().max() < 0.15 and (looks.std(0) - 1).abs().max() < 0.15
    assert (look_noise(codes + 0.01 * torch.randn_like(codes), 3) - looks[3]).abs().max() < 0.1


def test_the_rival_has_the_published_size():
    assert sum(p.numel() for p in cyclegan_generator().parameters()) == pytest.approx(11.378e6, rel=1e-3)


def test_a_small_run_learns_both_directions_and_takes_every_option(tiny, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("translate.pipeline.announce", lambda *_: None)
    recipe = tiny.recipe("scenes")
    network, renderer = (
        replace(recipe.network, smoothing=4.0),
        replace(recipe.renderer_network, matte=3.0, blurred=True),
    )
    monkeypatch.setitem(tiny.recipes, "scenes", replace(recipe, network=network, renderer_network=renderer))
    origin, out = Origin(None, *map(str, photos)), tmp_path / "run"
    translator = Translator.open(train_translator(origin, tiny, out, steps=20, space="scenes"))
    warm, cold = (np.array(Image.open(folder / "0.png").resize((301, 190))) for folder in photos)

    def blueness(image):
        return image[..., 2].mean() - image[..., 0].mean()

    whole = translator(warm, trajectory=True)
    gain = blueness(whole.image) - blueness(warm)
    assert whole.image.shape == warm.shape and whole.evaluations == 1 and gain > 40
    assert blueness(translator(cold, reverse=True).image) < blueness(cold) - 40
    assert np.all(np.diff([blueness(frame) for frame in whole.frames]) > 0)
    assert blueness(translator(warm, strength=0.5).image) - blueness(warm) == pytest.approx(gain / 2, rel=0.1)
    assert np.array_equal(translator(warm, strength=0).image, warm)
    assert np.array_equal(translator(warm).image, whole.image)
    assert not np.array_equal(translator(warm, seed=1).image, whole.image)
    boxed = translator(warm, box=(100, 0, 301, 190)).image
    assert np.array_equal(boxed[:, :100], warm[:, :100]) and blueness(boxed) > blueness(warm) + 10
    assert translator(warm, crop=True).image.shape == (64, 64, 3)
    assert translator(warm[:3, :200]).image.shape == (3, 200, 3)

    longer = train_translator(origin, tiny, tmp_path / "longer", steps=1, init=out)
    assert "sketch" not in longer.finished()
    assert blueness(Translator.open(longer)(warm).image) - blueness(warm) > 0.7 * gain

    monkeypatch.setattr("evals.scenes.bench.Clip.features", lambda _, images: images.mean((1, 2)) / 255)
    for name, rows, seeds in (("shift", 2, 1), ("eq20", 4, 1), ("looks", 2, 2)):
        compare(Comparison(name, str(out), out=tmp_path, steps=2, seeds=seeds))
        assert len((tmp_path / f"{name}.csv").read_text().splitlines()) == rows + 1

    (out / "renderer.safetensors").unlink()
    with pytest.raises(UserError, match="no finished renderer"):
        Translator.open(out)(warm)
    with pytest.raises(UserError, match="no finished renderer"):
        train_translator(origin, tiny, tmp_path / "other", init=out)


def test_a_stored_run_gives_its_result():
    folder = Path(__file__).parents[1] / "fixtures" / "translation-4-scenes"
    result = Translator.open(folder)(Image.open(folder / "input.png"), seed=3).image
    assert np.abs(result - np.array(Image.open(folder / "expected.png")).astype(int)).mean() < 1.5


def test_the_bundled_model_is_small_and_leaves_a_landscape_alone(kit):
    translator = Translator.open("horse2zebra")
    assert sum(path.stat().st_size for path in translator.run.folder.iterdir()) < 6e6
    assert Translator.open("zebra2horse").record.source.name == "zebra"
    photos = [np.array(Image.open(path)) for path in sorted(kit.glob("monet2photo/testB/*"))[:8]]
    assert np.mean([np.abs(translator(photo).image - photo.astype(int)).mean() for photo in photos]) < 1
