"""Finding a pretrained codec: an earlier run whose encoder and decoder a new pair can take over."""

from contextlib import suppress
from typing import Any

from shared.errors import UserError
from shared.messages import log
from shared.runs.folder import MANIFEST, Run
from shared.runs.networks import load_network
from shared.stages.model import last_decoder
from translate.core.probe import DatasetProbe
from translate.core.record import Record
from translate.core.runs import BUNDLED, find_run
from translate.core.training import CPU, Job
from translate.names import KIND
from translate.tokens.recipes import TokenRecipe


def choose_codec(job: Job, recipe: TokenRecipe, probe: DatasetProbe) -> Run | None:
    """The run that `decoder` names, none for "new", and for "auto" a neighbouring or bundled one that suits.

    The choice that a resumed run has made stands.
    """
    wish, earlier = job.init if job.init and job.decoder == "auto" else job.decoder, job.earlier
    if wish == "new":
        return None
    if wish != "auto":
        if not _fits(run := find_run(wish), recipe):
            raise UserError(f"{run.folder} has no finished decoder for {recipe.size} px and this `preset`.")
        return run
    if earlier is not None and "encoder" in earlier.finished():
        if not earlier.stages["encoder"]["taken"]:
            return None
        if earlier.has_saved("decoder"):
            return earlier
    for path in [
        *sorted(job.out.absolute().parent.glob(f"*/{MANIFEST}")),
        *sorted(BUNDLED.glob(f"*/{MANIFEST}")),
    ]:
        with suppress(UserError, OSError):  # a damaged neighbour is no reason to stop
            run = Run.open(path.parent, KIND)
            if _fits(run, recipe) and not Record.of(run).trial and probe.suits(_encoder(run)):
                terms = ", which is for non-commercial use" if run.folder.parent == BUNDLED else ""
                log.info(f"Reusing the decoder of {run.folder.name}{terms}; `decoder` new trains another.")
                return run
    return None


def _fits(run: Run, recipe: TokenRecipe) -> bool:
    finished = "decoder" in run.stages and {"encoder", last_decoder(run)} <= set(run.finished())
    return finished and Record.of(run).size == recipe.size and _encoder(run).config == recipe.encoder


def _encoder(run: Run) -> Any:
    return load_network(run.weights("encoder"), CPU)
