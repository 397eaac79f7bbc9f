"""``python -m adapt.apply``"""

import sys

from adapt.settings import ApplySettings
from shared.cli import as_flags, main

DRIFT_STATUS = 3


def apply(settings: ApplySettings) -> None:
    from adapt.runs.applying import BATCHES_SUFFIX, apply_run
    from adapt.runs.wording import summary
    from adapt.watch.batches import in_words

    predictions, scores = apply_run(settings)
    print(*map(in_words, scores["batches"]), as_flags(summary(scores)), sep="\n")
    print(f"{len(predictions):,} predictions: {settings.out}")
    print(f"Batches: {settings.out.with_suffix(BATCHES_SUFFIX)}")
    if settings.fail_on_drift and scores["drift"]:
        sys.exit(DRIFT_STATUS)


if __name__ == "__main__":
    main(ApplySettings, apply)
