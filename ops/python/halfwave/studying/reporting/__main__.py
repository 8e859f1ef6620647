"""The command line of scripts/report."""

import argparse
import sys
from pathlib import Path
from urllib.parse import quote

from halfwave.studying.reporting.figures import draw_all
from halfwave.studying.reporting.page import render_page
from halfwave.studying.reporting.results import ResultsError, load_results


def write_report(folder: Path, out: Path, figure_folder: Path | None, image_format: str) -> None:
    source = folder / "results.jsonl"
    study = load_results(source)
    if study.warning:
        print(f"warning: {study.warning}", file=sys.stderr)
    try:
        figures = draw_all(study)
        page = render_page(study, figures)
    except (LookupError, TypeError, ValueError) as error:
        raise ResultsError(f"{source}: a record is damaged ({error!r})") from error
    out.write_text(page, encoding="utf-8")
    if figure_folder:
        figure_folder.mkdir(parents=True, exist_ok=True)
        for figure in figures:
            path = figure_folder / f"{quote(figure.name, safe='')}.{image_format}"
            path.write_bytes(figure.render(image_format))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/report", description="Draws a study as one self-contained HTML page."
    )
    parser.add_argument("folder", type=Path, help="the folder given to `halfwave study --out`")
    parser.add_argument("--out", type=Path, help="the page (default: FOLDER/report.html)")
    parser.add_argument("--figures", type=Path, help="also write each figure into this folder")
    parser.add_argument("--format", choices=["png", "svg"], default="png", help="of those files")
    options = parser.parse_args(arguments)
    out = options.out or options.folder / "report.html"
    try:
        write_report(options.folder, out, options.figures, options.format)
    except (ResultsError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {out}")


if __name__ == "__main__":
    main()
