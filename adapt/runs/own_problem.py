"""Join the user's model to a problem's domains: its classes become theirs, and they confirm it."""

from collections.abc import Sequence
from typing import NamedTuple

from adapt.own.confirming import confirmed
from adapt.own.model import OwnModel
from adapt.own.reading import read_own_model, read_predictions, spelled_as_outputs, with_classes
from adapt.settings import Settings
from shared.data.domain import Domain, merge
from shared.data.inputs import read_domain
from shared.devices import choose_device
from shared.errors import UserError
from shared.messages import log


class Joined(NamedTuple):
    own: OwnModel
    sources: list[Domain]
    target: Domain


def with_own_model(settings: Settings, sources: list[Domain], target: Domain) -> Joined:
    """Read the user's model, name its outputs, and check it against all that can confirm it."""
    choose_device(settings.device)
    own = read_own_model(settings, [target, *sources])
    predictions = read_predictions(settings.predictions, target) if settings.predictions else None
    own = with_classes(own, _classes(sources), predictions.classes if predictions else ())
    own, sources, target = with_head(own, settings, sources, target)
    if own.classes is None:
        return Joined(own, sources, target)
    alike = [source for source in sources if (source.files is None) == (sources[0].files is None)]
    predictions = predictions and spelled_as_outputs(predictions, own.classes)
    return Joined(confirmed(own, merge(alike) if alike else None, target, predictions), sources, target)


def with_head(own: OwnModel, settings: Settings, sources: list[Domain], target: Domain) -> Joined:
    """Spell all classes as the head does. A folder's head that knows none of them is set aside, aloud."""
    if own.head is None or own.classes is None:
        if not sources:
            raise UserError("These weights have no head, so they need a `source` to fit one on.")
        return Joined(own, sources, target)
    if not sources:  # Only now is it known which of the target's folders are classes.
        return Joined(own, [], read_domain(str(settings.target), own.classes, settings.data_root))
    spelled = [source.spelled_like(own.classes) for source in sources]
    strange = sorted(set(_classes(spelled)) - set(own.classes))
    is_folder = not (settings.model or settings.weights or settings.classes)
    if settings.finetune or (is_folder and len(strange) > len(_classes(spelled)) / 2):
        why = "fine-tuning replaces it" if settings.finetune else f"it has no class '{strange[0]}'"
        log.warning(f"The model's head is not used, because {why}; a new one is fitted on the source.")
        return Joined(OwnModel(own.backbone, None), sources, target)
    if strange:
        raise UserError(
            f"The head has no class '{strange[0]}', which the source has; its {len(own.classes)} outputs are "
            f"{', '.join(own.classes[:3])}, ... Name them with `classes`."
        )
    return Joined(own, spelled, target.spelled_like(own.classes))


def _classes(domains: Sequence[Domain]) -> list[str]:
    return sorted({name for domain in domains for name in domain.classes})
