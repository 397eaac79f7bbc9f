"""`python -m evals.table2`"""

from dataclasses import dataclass, replace
from typing import Literal

import tyro

from adapt.settings import FINETUNE_BACKBONE, Backbones
from evals.adaptation.__main__ import run
from evals.adaptation.options import Protocol, Sweep
from shared.cli import main
from shared.messages import log


@dataclass(frozen=True, kw_only=True)
class Table2(Sweep):
    """The paper's Table 2: each domain held out in turn, three seeds, the published figures beside ours."""

    dataset: tuple[str, ...] = ("office_home", "domainnet")
    """Benchmarks by name, or folders with a subfolder or .npz for each domain."""
    protocol: tyro.conf.Suppress[Protocol] = "held-out"
    backbone: Backbones = None
    """Any timm name; by default ResNet-50. For .npz features it only labels the table."""
    finetune: tyro.conf.Suppress[bool] = False
    tuning: Literal["auto", "frozen", "finetune"] = "auto"
    """Whether the backbone is fine-tuned on the sources, as in the published rows. auto does so on a GPU."""


def resolve(options: Table2) -> Table2:
    """Fill in the defaults that depend on the device and on whether the datasets hold images."""
    from evals.adaptation.tasks import open_suites
    from shared.data.datasets.domains import is_tree
    from shared.devices import choose_device

    on_gpu = choose_device(options.device).type != "cpu"
    local = options.dataset if options.data_root else tuple(filter(is_tree, options.dataset))
    if local and any(suite.stored for suite in open_suites(replace(options, dataset=local))):
        return replace(options, finetune=options.tuning == "finetune")
    finetune = options.tuning == "finetune" or (on_gpu and options.tuning == "auto")
    if not finetune:
        log.info("The backbone stays frozen, whereas the published rows fine-tune it (--tuning finetune).")
    return replace(options, finetune=finetune, backbone=options.backbone or FINETUNE_BACKBONE)


def command(options: Table2) -> None:
    run(resolve(options))


if __name__ == "__main__":
    main(Table2, command)
