"""The HTML page. Every string from the results is escaped, and every figure is an <img>."""

import base64
from html import escape

from halfwave.studying.reporting.results import (
    BASELINE,
    EVALUATIONS,
    MEASURES,
    Record,
    Results,
    change_text,
    contrast_name,
    distinct,
    where,
)
from halfwave.studying.reporting.style import VERDICT_COLOURS, Picture

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 1250px; margin: 2em auto;
       padding: 0 1em; }
img { width: 100%; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 7px; text-align: left; border-bottom: 1px solid #ddd; }
td { white-space: nowrap; }
small { display: block; color: #555; }
"""

_DIVERGED_NOTE = (
    " A diverged run's predictions count as wrong. Its NLL, gap and calibration are left out, "
    'and a comparison that lost a seed is never "better" or "equivalent".'
)


def _table(heading: list[str], rows: list[list[str]]) -> str:
    """`rows` are HTML already."""
    head = "".join(f"<th>{escape(name)}</th>" for name in heading)
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>'


def _verdict_cell(comparison: Record, number_format: str) -> str:
    verdict, figures = comparison["verdict"], change_text(comparison, number_format)
    return f'<b style="color: {VERDICT_COLOURS[verdict]}">{verdict}</b><small>{figures}</small>'


def _describe(study: Results, name: str) -> str:
    setting = study.header["settings"][name]
    recipe = setting["recipe"]
    images = "all" if name == "full" else f"up to {setting['images']:,}"
    text = f"{recipe['model']} on {images} training images, for {recipe['epochs']} epochs"
    if setting["scrambled"]:
        text += f", with {setting['scrambled']:.0%} of the labels wrong"
    diverged = [
        f"{run['arm']} diverged with seed {run['seed']}"
        for run in where(study.runs, setting=name)
        if any(measures["test_nll"] is None for measures in run["evaluations"].values())
    ]
    return ". ".join([text, *diverged]) + "." + (_DIVERGED_NOTE if diverged else "")


def _verdict_table(comparisons: list[Record]) -> str:
    rows: list[list[str]] = []
    for first in where(comparisons, measure="test_accuracy"):
        if not first["test"]["pairs"]:
            continue
        seeds = str(int(first["test"]["pairs"]))
        if not rows:
            rows.append([escape(first["baseline"]), seeds, f"{first['baseline_mean']:.2f}%"])
        same = where(comparisons, arm=first["arm"], baseline=first["baseline"])
        cells = [
            _verdict_cell(where(same, measure=name)[0], ".3f" if name == "test_nll" else ".2f")
            for name in MEASURES
        ]
        rows.append([escape(contrast_name(first)), seeds, f"{first['arm_mean']:.2f}%", *cells])
    return _table(["Arm", "Seeds", "Accuracy", *MEASURES.values()], rows)


def _verdicts(study: Results, setting: str) -> str:
    html = f"<h2>Verdicts: {escape(setting)}</h2><p>{escape(_describe(study, setting))}</p>"
    comparisons = where(study.comparisons, setting=setting)
    if not any(comparison["test"]["pairs"] for comparison in comparisons):
        return html + f"<p>None: no other arm has finished a seed that {BASELINE} has.</p>"
    for evaluation, title in EVALUATIONS.items():
        html += f"<h3>{title}</h3>" + _verdict_table(where(comparisons, evaluation=evaluation))
    return html


def _section(picture: Picture) -> str:
    image = base64.b64encode(picture.render("svg")).decode()
    return (
        f"<h2>{escape(picture.title)}</h2><p>{escape(picture.caption)}</p>"
        f'<img alt="{escape(picture.title)}" src="data:image/svg+xml;base64,{image}">'
    )


def _page(summary: str, sections: list[str]) -> str:
    title = "What lower precision does to this network"
    summary += ' "Too few seeds" means that the runs show neither a difference nor equivalence.'
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{_STYLE}</style>",
            f"<h1>{title}</h1><p>{escape(summary)}</p>",
            *sections,
            "</html>",
        ]
    )


def _margins(comparisons: list[Record], names: dict[str, str]) -> str:
    margins = {names[each["measure"]]: each["margin"] for each in comparisons}
    text = "; ".join(f"{name}: {margin:g}" for name, margin in margins.items())
    return f"<h2>Margins of equivalence</h2><p>{escape(text)}</p>" if margins else ""


def render_page_by_measure(
    summary: str, comparisons: list[Record], notes: list[str], picture: Picture
) -> str:
    """The page of `halfwave.study`."""
    measures = distinct(comparisons, "measure")
    rows = [
        [escape(arm), *(_verdict_cell(each, ".3g") for each in where(comparisons, arm=arm))]
        for arm in distinct(comparisons, "arm")
    ]
    return _page(
        summary,
        [
            _section(picture),
            _margins(comparisons, {name: name for name in measures}),
            "<h2>Verdicts</h2>" + _table(["Arm", *measures], rows),
            *(f"<p>{escape(note)}</p>" for note in notes),
        ],
    )


def render_page(study: Results, pictures: list[Picture]) -> str:
    versions = study.header["versions"]
    summary = (
        f"{len(study.runs)} runs of {len(distinct(study.runs, 'arm'))} arms. "
        f"Device: {study.header['device']}. "
        f"Halfwave {versions['halfwave']}, torch {versions['torch']}. "
        f"Each arm is paired with {BASELINE} by seed."
    )
    return _page(
        summary,
        [
            f"<p><b>{escape(study.warning)}</b></p>" if study.warning else "",
            *map(_section, pictures),
            _margins(study.comparisons, MEASURES),
            *(_verdicts(study, setting) for setting in study.settings),
        ],
    )
