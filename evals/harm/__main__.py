"""`python -m evals.harm`"""

from evals.adaptation.options import Harm
from shared.cli import main


def run(options: Harm) -> None:
    from evals.harm.benchmark import TOLERANCE, run_benchmark, summarise

    table = run_benchmark(options)
    print(f"\n{options.method} on frozen features: accuracy in %. Harmed: over {TOLERANCE:g} points lost.")
    for by in ("case", "dataset"):
        print(summarise(table, by).round(1).to_string(), end="\n\n")
    harmed = table[table.gain < -TOLERANCE]
    if len(harmed):
        columns = ["dataset", "task", "case", "seed", "items", "source_only", "adapted"]
        print(f"Harmed:\n{harmed[columns].round(1).to_string(index=False)}\n")
    print(f"Every draw, with what was decided: {options.out / 'harm.csv'}")


if __name__ == "__main__":
    main(Harm, run)
