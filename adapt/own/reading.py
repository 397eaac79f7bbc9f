"""From the settings to the user's model, in whichever form they give it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from PIL import Image

from adapt.own.classes import read_classes
from adapt.own.model import OwnModel
from adapt.own.timm_models import from_timm
from adapt.settings import Settings
from shared.data.domain import UNLABELLED, Domain
from shared.data.images import Skipped, read_ahead, read_image
from shared.data.labels.list_formats import read_rows
from shared.data.labels.spellings import tidy
from shared.data.names import name_key
from shared.errors import UserError
from shared.reports.spreadsheets import as_text

_PREDICTION_COLUMNS = ("prediction", "predicted", "pred", "predictedclass", "predictedlabel", "label")


def read_own_model(settings: Settings, domains: Sequence[Domain]) -> OwnModel:
    """A model that is given whole is checked on some images of `domains`."""
    if settings.model is None:
        own = from_timm(settings)
    else:
        from adapt.own.whole_models import from_whole  # It imports onnx, which takes half a second.

        own = from_whole(settings, _some_images(domains))
    if settings.classes is None:
        return own
    if own.head is None:
        raise UserError("`classes` names the outputs of a head, and these weights have none.")
    return replace(own, classes=read_classes(settings.classes, own.head.out_features, "The model"))


def with_classes(own: OwnModel, *seen: Sequence[str]) -> OwnModel:
    """Guess the names of unnamed outputs: as ImageFolder sorts one of the `seen` sets, or their numbers."""
    if own.head is None or own.classes is not None:
        return own
    numbers = [str(number) for number in range(own.head.out_features)]
    named = (sorted(names) for names in seen if len(names) == len(numbers) and set(names) != set(numbers))
    return replace(own, classes=next(named, numbers), guessed=(*own.guessed, "classes"))


def read_predictions(path: Path, target: Domain) -> Domain:
    """The target's images that `path` has a prediction for, with that as their label.

    A row names its image by any path that ends as the item's name does, or by a file name that only one has.
    """
    if not path.is_file():
        raise UserError(
            f"`predictions` must be a CSV with the columns item and prediction, and {path} is none."
        )
    names = Counter(item.rpartition("/")[2] for item in target.items)
    rows = {
        item.rpartition("/")[2]: row
        for row, item in enumerate(target.items)
        if names[item.rpartition("/")[2]] == 1
    }
    rows |= {str(form): row for row, item in enumerate(target.items) for form in (as_text(item), item)}
    found = {}
    for entry in read_rows(path, rows.__contains__):
        cells = {name_key(column): cell for column, cell in entry.items()}
        name = next((cells[column] for column in _PREDICTION_COLUMNS if column in cells), UNLABELLED)
        parts = entry["item"].replace("\\", "/").split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        if (
            row := next((rows[end] for end in endings if end in rows), None)
        ) is not None and name != UNLABELLED:
            found[row] = name
    if not found:
        raise UserError(
            f"{path} has no prediction for an image of the target; it needs the columns item, such as "
            f"{target.items[0]}, and prediction."
        )
    return replace(target.take(sorted(found)), labels=[found[row] for row in sorted(found)])


def spelled_as_outputs(predictions: Domain, classes: list[str]) -> Domain:
    """A prediction is a class, or else the number of an output."""
    labels = [name if name in classes else tidy([name], classes)[0] for name in predictions.labels]
    predictions = replace(predictions, labels=labels).spelled_like(classes)
    numbers = {str(number): name for number, name in enumerate(classes)}
    if strange := sorted(set(predictions.classes) - set(classes)):
        if set(predictions.classes) <= numbers.keys():
            return predictions.renamed(numbers)
        raise UserError(
            f"`predictions` has '{strange[0]}', which is none of the model's classes "
            f"({', '.join(classes[:3])}, ...); name them with `classes`."
        )
    return predictions


def _some_images(domains: Sequence[Domain]) -> list[Image.Image]:
    """Up to eight, spread over the domains. If they have only features, scikit-learn's photos serve."""
    from sklearn.datasets import load_sample_images

    files = [file for domain in domains for file in domain.files or ()]
    spread = read_ahead(read_image, files[:: max(1, len(files) // 8)], ahead=1)
    images = list(islice((image for image in spread if not isinstance(image, Skipped)), 8))
    return images or [Image.fromarray(photo) for photo in load_sample_images().images]
