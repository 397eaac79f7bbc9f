"""Random parts of a folder, as list files that a run can be given."""

from pathlib import Path

import numpy as np
import pandas as pd

from shared.data.domain import Domain
from shared.reports.spreadsheets import write_csv


def shuffled(domain: Domain, count: int) -> Domain:
    return domain.take(np.random.default_rng(0).permutation(len(domain))[:count].tolist())


def listed(domain: Domain, path: Path) -> str:
    write_csv(
        path,
        pd.DataFrame({"path": [str(file.absolute()) for file in domain.files or ()], "label": domain.labels}),
    )
    return str(path)
