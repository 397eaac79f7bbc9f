"""`python -m evals.adaptation`"""

from evals.adaptation.options import Sweep
from shared.cli import main


def run(options: Sweep) -> None:
    from evals.adaptation.sweep import report_sweep

    report_sweep(options)


if __name__ == "__main__":
    main(Sweep, run)
