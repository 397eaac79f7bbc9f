"""`python -m evals.scenes scores horse2zebra`"""

from evals.scenes.options import Options
from shared.cli import main
from shared.errors import require_positive


def run(options: Options) -> None:
    require_positive(limit=options.limit, shown=options.shown, seeds=options.seeds, steps=options.steps)

    from evals.scenes import ablations, rivals, speed
    from evals.scenes.bench import Bench
    from shared.reports.spreadsheets import write_csv

    comparisons = {
        "scores": rivals.both_directions,
        "cyclegan": rivals.cyclegan,
        "shift": ablations.mean_shift,
        "eq20": ablations.eq20,
        "looks": ablations.looks,
        "speed": speed.against_cyclegan,
    }
    bench = Bench(options)
    table = comparisons[options.comparison](bench)
    write_csv(options.out / f"{options.comparison}.csv", table)
    bench.write_sheet(options.out / f"{options.comparison}.jpg")
    print(table.to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main(Options, run)
