"""`python -m evals.calibration`"""

from evals.adaptation.options import Calibration
from shared.cli import main


def run(options: Calibration) -> None:
    from evals.calibration.benchmark import evaluate, summarise
    from evals.calibration.draws import collect
    from shared.reports.spreadsheets import write_csv

    folder = options.out.with_name(f"{options.out.stem}-weights")
    table = evaluate(list(collect(options)), folder)
    write_csv(options.out, table.round(3))
    print(
        "\nEach collection is judged by weights that were fitted on the others. Harmed: over 2 points lost."
    )
    print(summarise(table).round(3).to_string())
    print(f"\nEvery draw: {options.out}")
    print(f"Fitted on all, for adapt/labelling/: {folder / 'weights.json'}")


if __name__ == "__main__":
    main(Calibration, run)
