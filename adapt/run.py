"""``python -m adapt.run``"""

from adapt.settings import Settings
from shared.cli import as_flags, main


def run(settings: Settings) -> None:
    from adapt.runs.outputs import REPORT
    from adapt.runs.pipeline import run_adaptation
    from adapt.runs.wording import headline, summary

    model = run_adaptation(settings)
    results = model.results
    changed = f"{results['counts']['changed']:,} of {results['counts']['target']:,} predictions changed."
    parts = [f"{headline(results)}\n{results['decision']['summary']}\n{changed}", summary(results)]
    print(*map(as_flags, reversed(parts) if results.get("uneven") else parts), sep="\n")
    print(f"Report: {model.run.folder / REPORT}")


if __name__ == "__main__":
    main(Settings, run)
