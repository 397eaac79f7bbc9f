"""``python -m adapt.export``"""

from adapt.settings import ExportSettings
from shared.cli import main


def export(settings: ExportSettings) -> None:
    from adapt.runs.onnx_export import export_run

    files = export_run(settings.run, settings.out, settings.prepared)
    names, megabytes = " and ".join(map(str, files)), sum(file.stat().st_size for file in files) / 1e6
    taken = "prepared tensors" if settings.prepared else "images"
    print(f"Exported {names} ({megabytes:.0f} MB): {taken} -> probabilities, unknown")


if __name__ == "__main__":
    main(ExportSettings, export)
