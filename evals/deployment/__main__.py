"""``python -m evals.deployment``"""

from evals.deployment.options import Agreement, Watching
from shared.cli import main


def measure(options: Agreement | Watching) -> None:
    from evals.deployment.agreement import agreement
    from evals.deployment.watching import watching

    table = agreement(options) if isinstance(options, Agreement) else watching(options)
    print(table.round(1).to_string())


if __name__ == "__main__":
    main(Agreement | Watching, measure)
