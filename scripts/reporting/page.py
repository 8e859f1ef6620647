"""The HTML page. Every string from the results is escaped, and every figure is an <img>."""

import base64
from html import escape

from reporting.results import (
    BASELINE,
    EVALUATIONS,
    MEASURES,
    Record,
    Study,
    contrast_name,
    distinct,
    where,
)
from reporting.style import VERDICT_COLOURS, Picture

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


def _verdict_cell(comparison: Record) -> str:
    test, verdict = comparison["test"], comparison["verdict"]
    digits = 3 if comparison["measure"] == "test_nll" else 2
    figures = "" if test["mean"] is None else f"{test['mean']:+.{digits}f}"
    if test["low"] is not None:
        figures += f" [{test['low']:+.{digits}f}, {test['high']:+.{digits}f}]"
    if comparison["dropped"]:
        figures += f", {int(comparison['dropped'])} left out"
    return f'<b style="color: {VERDICT_COLOURS[verdict]}">{verdict}</b><small>{figures}</small>'


def _describe(study: Study, name: str) -> str:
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
        cells = [_verdict_cell(where(same, measure=measure)[0]) for measure in MEASURES]
        rows.append([escape(contrast_name(first)), seeds, f"{first['arm_mean']:.2f}%", *cells])
    return _table(["Arm", "Seeds", "Accuracy", *MEASURES.values()], rows)


def _verdicts(study: Study, setting: str) -> str:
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


def render_page(study: Study, pictures: list[Picture]) -> str:
    versions = study.header["versions"]
    summary = (
        f"{len(study.runs)} runs of {len(distinct(study.runs, 'arm'))} arms. "
        f"Device: {study.header['device']}. "
        f"Halfwave {versions['halfwave']}, torch {versions['torch']}. "
        f"Each arm is paired with {BASELINE} by seed. "
        '"Too few seeds" means that the runs show neither a difference nor equivalence.'
    )
    title = "What lower precision does to this network"
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{_STYLE}</style>",
            f"<h1>{title}</h1><p>{escape(summary)}</p>",
            f"<p><b>{escape(study.warning)}</b></p>" if study.warning else "",
            *map(_section, pictures),
            *(_verdicts(study, setting) for setting in study.settings),
            "</html>",
        ]
    )
