"""`halfwave.study`, on real training and on functions whose figures are simulated."""

import functools
import math
import random
import signal
import subprocess
import sys
import warnings

import matplotlib
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats

import halfwave
from halfwave.studying.comparing import compare
from halfwave.studying.reporting.results import where
from halfwave.studying.running import Run
from support import ROOT
from test_report import Page

pytestmark = pytest.mark.filterwarnings("ignore:.*simulated")
MARGIN = {"loss": 0.1}


def fit_a_filter(seed):
    inputs, truth = torch.randn(8, 1, 64), torch.randn(1, 1, 9) / 3
    targets = (inputs.unfold(2, 9, 1) * truth).sum(-1)
    model = torch.nn.Conv1d(1, 1, 9, bias=False)
    optimiser = torch.optim.SGD(model.parameters(), 0.3)
    for _ in range(12):
        optimiser.zero_grad()
        loss = F.mse_loss(model(inputs), targets)
        loss.backward()
        optimiser.step()
    return {"loss": loss, "fit": 1 - loss.item()}


def current_arm():
    """Makes a call that a precision reaches, and tells which one did."""
    torch.fft.fft(torch.ones(4))
    found = halfwave.fft.explain(torch.ones(4, dtype=torch.complex128))
    return {"fp64": "baseline"}.get(found.precision, found.precision)


def simulated(shifts=(), noise=0.01, log=None, fault=lambda arm, seed: None):
    """Seeds differ far more than arms, so only pairing can tell the arms apart."""

    def train(seed):
        arm = current_arm()
        if log is not None:
            log.append((arm, seed))
        chance = random.Random(f"{arm} {seed}").gauss(0, noise)
        loss = 10 * random.random() + dict(shifts).get(arm, 0) + chance
        return {"loss": loss, "twice": 2 * loss} | (fault(arm, seed) or {})

    return train


def test_real_training_shows_a_coarse_format_and_clears_a_fine_one():
    result = halfwave.study(
        fit_a_filter, ["fp16", "e8m2"], seeds=8, margin={"loss": 1e-4, "fit": 1e-4}
    )
    assert result.verdicts == {
        "fp16": {"loss": "equivalent", "fit": "equivalent"},
        "e8m2": {"loss": "higher", "fit": "lower"},
    }
    assert result.control == {"loss": "equivalent", "fit": "equivalent"}
    assert "exactly the baseline's" not in str(result)


def test_the_figures_are_those_of_a_paired_t_test():
    result = halfwave.study(simulated({"bf16": 0.2}, noise=0.1), seeds=7, margin=MARGIN)
    losses = {
        arm: [run.measures["loss"] for run in result.runs if run.arm == arm]
        for arm in ("bf16", "baseline")
    }
    expected = stats.ttest_rel(losses["bf16"], losses["baseline"])
    (found,) = where(result.comparisons, arm="bf16")
    low, high = expected.confidence_interval()
    assert (found["test"]["low"], found["test"]["high"]) == pytest.approx((low, high))
    assert found["test"]["p_difference"] == pytest.approx(3 * expected.pvalue)
    assert found["arm_mean"] == pytest.approx(np.mean(losses["bf16"]))
    assert f"[{low:+.3g}, {high:+.3g}]" in str(result)
    assert "no verdict: twice" in str(result)


def simulate_family(generator, seeds, shift, margin):
    """Three arms, of which the first is shifted. A difference has a deviation of one."""
    arms = ["fp16", "bf16", "fp32"]
    runs = [
        Run(arm, seed, {"loss": seed + generator.gauss(shift * (arm == "fp16"), 0.5**0.5)})
        for seed in range(seeds)
        for arm in (*arms, "baseline")
    ]
    return compare(runs, arms, {"loss": margin})


@pytest.mark.parametrize("seeds", [3, 10])
def test_with_no_effect_one_study_in_twenty_finds_one(seeds):
    generator = random.Random(seeds)
    families = [simulate_family(generator, seeds, 0, 1e-3) for _ in range(1000)]
    alarms = [any(each["verdict"] in ("higher", "lower") for each in one) for one in families]
    assert 0.025 < np.mean(alarms) < 0.06


def test_an_effect_as_large_as_the_margin_is_seldom_called_equivalent():
    generator = random.Random(0)
    verdicts = [simulate_family(generator, 20, 1, 1)[0]["verdict"] for _ in range(1000)]
    assert 0 < verdicts.count("equivalent") < 50


def test_the_seeds_that_an_open_verdict_needs_mostly_settle_it():
    differences = [-0.5, 0.5, 1.5]
    runs = [Run("baseline", seed, {"loss": 0}) for seed in range(3)]
    for arm in ("fp16", "bf16", "fp32"):
        runs += [Run(arm, seed, {"loss": loss}) for seed, loss in enumerate(differences)]
    needed = compare(runs, ["fp16", "bf16", "fp32"], {"loss": 0.01})[0]["seeds_needed"]
    generator = random.Random(0)
    verdicts = [simulate_family(generator, needed, 0.5, 0.01)[0]["verdict"] for _ in range(300)]
    assert 0.72 < verdicts.count("higher") / 300 < 0.88


def test_an_open_verdict_says_how_many_seeds_it_needs():
    result = halfwave.study(simulated(noise=0.2), ["fp16"], seeds=4, margin=MARGIN)
    needed = result.comparisons[1]["seeds_needed"]
    assert result.verdicts == {"fp16": {"loss": "too few seeds"}}
    assert needed > 4
    assert f"fp16, loss: a verdict would need about {needed} seeds" in str(result)
    assert "at least 3 seeds" in str(halfwave.study(simulated(), seeds=2, margin=MARGIN))


def test_arms_draw_alike_and_the_callers_state_is_kept():
    def draw():
        return torch.rand(1).item(), random.random(), np.random.rand()

    def train(seed):
        draws.append((seed, torch.backends.cudnn.allow_tf32, *draw()))
        return simulated()(seed)

    def start():
        for seed_with in (torch.manual_seed, random.seed, np.random.seed):
            seed_with(99)

    draws = []
    torch.backends.cudnn.allow_tf32 = True
    start()
    halfwave.study(train, seeds=2, margin=MARGIN)
    after = draw()
    start()
    assert after == draw()
    assert torch.backends.cudnn.allow_tf32
    assert draws == [draws[0]] * 4 + [draws[4]] * 4
    assert [first != second for first, second in zip(draws[0], draws[4], strict=True)] == [
        True,
        False,
        *[True] * 3,
    ]


def test_progress_and_one_notice_of_simulation(capsys):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        halfwave.study(
            simulated(fault=lambda *_: warnings.warn("mine", stacklevel=1)), margin=MARGIN
        )
    assert sum("simulated" in str(each.message) for each in caught) == 1
    assert sum(str(each.message) == "mine" for each in caught) == 40
    assert "40/40" in capsys.readouterr().err


def test_a_control_that_repeats_the_baseline_says_so():
    def train(seed):
        return {"loss": halfwave.fft.rfft(torch.randn(256)).abs().double().mean()}

    text = str(halfwave.study(train, ["fp64"], seeds=3, margin=MARGIN))
    assert "The control gave exactly the baseline's figures" in text
    assert "every seed of fp64" not in text
    coarse = halfwave.study(lambda seed: {"loss": train(seed)["loss"] > 0}, seeds=3, margin=MARGIN)
    assert "loss is exactly the baseline's in every seed of fp16, bf16" in str(coarse)


def test_a_control_that_differs_says_so():
    result = halfwave.study(simulated({"baseline": 1}), ["fp32"], seeds=3, margin=MARGIN)
    assert result.verdicts == {"fp32": {"loss": "lower"}}
    assert "the control differs too" in str(result)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x,
        lambda x: F.conv1d(x, torch.ones(1, 1, 1)),
        lambda x: halfwave.conv1d(x, torch.ones(1, 1, 3), precision="fp32"),
    ],
)
def test_nothing_to_change_is_an_error_after_one_run(call, tmp_path):
    seeds = []

    def train(seed):
        seeds.append(seed)
        return {"loss": call(torch.ones(1, 1, 8)).sum()}

    with pytest.raises(RuntimeError, match="no call that the precision 'fp16' could change"):
        halfwave.study(train, margin=MARGIN, out=tmp_path)
    assert seeds == [0]
    assert len(halfwave.study(simulated(), seeds=1, margin=MARGIN, out=tmp_path).runs) == 4


def run_out_of_memory():
    raise MemoryError("no room")


@pytest.mark.parametrize("arm", ["bf16", "baseline"])
@pytest.mark.parametrize(
    ("fail", "message", "made_again"),
    [
        (lambda: {"twice": math.inf}, "diverged: twice is not finite", False),
        (run_out_of_memory, "raised MemoryError: no room", True),
    ],
)
def test_a_failed_run_is_named_and_loses_no_other(arm, fail, message, made_again, tmp_path):
    log = []
    train = simulated(log=log, fault=lambda *run: fail() if run == (arm, 0) else None)
    result = halfwave.study(train, seeds=6, margin=MARGIN, out=tmp_path)
    assert len(log) == 24
    assert result.verdicts == {
        "fp16": {"loss": "too few seeds" if arm == "baseline" else "equivalent"},
        "bf16": {"loss": "too few seeds"},
    }
    assert where(result.comparisons, arm="bf16")[0]["test"]["pairs"] == 5
    for text in (str(result), result.to_html()):
        assert f"{arm} with seed 0 {message}" in text
        assert "1 left out" in text
    assert str(halfwave.study(train, seeds=6, margin=MARGIN, out=tmp_path)) == str(result)
    assert log[24:] == [(arm, 0)] * made_again


def test_an_arm_that_always_fails_is_still_reported():
    train = simulated(fault=lambda arm, seed: {"loss": math.nan} if arm == "bf16" else None)
    result = halfwave.study(train, seeds=4, margin=MARGIN)
    assert result.verdicts == {"fp16": {"loss": "equivalent"}, "bf16": {"loss": "too few seeds"}}
    assert all("4 left out" in text for text in (str(result), result.to_html()))


def test_a_function_that_always_raises_is_an_error_that_leaves_the_folder_free(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)every run raised.*run_out_of_memory.*no room"):
        halfwave.study(lambda seed: run_out_of_memory(), seeds=2, margin=MARGIN, out=tmp_path)
    assert len(halfwave.study(simulated(), seeds=1, margin=MARGIN, out=tmp_path).runs) == 4


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"train": 3}, TypeError, "train must be a function"),
        ({"train": lambda: {}}, TypeError, "one argument, the seed"),
        ({"precisions": "fp16"}, ValueError, "must list formats"),
        ({"precisions": []}, ValueError, "must list formats"),
        ({"precisions": ["auto"]}, ValueError, "must list formats"),
        ({"precisions": ["fp16", "fp17"]}, ValueError, "fp17"),
        ({"seeds": 0}, ValueError, "seeds must be positive"),
        ({"seeds": [1, 2]}, TypeError, "'seeds' must be int"),
        ({"margin": 0.1}, TypeError, "margin must map"),
        ({"margin": {}}, ValueError, "at least one measure"),
        *(({"margin": {"loss": x}}, ValueError, "positive") for x in (0, math.nan, math.inf, "1")),
    ],
)
def test_bad_arguments_are_refused_before_any_run(arguments, error, message, tmp_path):
    log = []
    good = {"train": simulated(log=log), "margin": MARGIN, "out": tmp_path / "out"}
    with pytest.raises(error, match=message):
        halfwave.study(**good | arguments)
    assert (log, list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        (None, TypeError, "numbers by name"),
        (0.5, TypeError, "numbers by name"),
        ({"Loss": 1}, ValueError, r"names 'loss', but train returned only \['Loss'\]"),
        *(({"loss": x}, TypeError, "one real number") for x in ("1", [1], 1j, torch.ones(2))),
    ],
)
def test_a_bad_return_value_is_refused_after_one_run(returned, error, message):
    log = []
    with pytest.raises(error, match=message):
        halfwave.study(lambda seed: log.append(current_arm()) or returned, margin=MARGIN)
    assert log == ["fp16"]


def test_seeds_precisions_and_margins_can_change_later(tmp_path):
    log = []
    run = functools.partial(halfwave.study, simulated({"bf16": 1}, log=log), out=tmp_path)
    first = run(["fp16"], seeds=3, margin=MARGIN)
    grown = run(seeds=4, margin={"loss": 5, "twice": 0.1})
    assert len(log) == len(set(log)) == 16
    assert grown.verdicts["bf16"] == {"loss": "equivalent", "twice": "higher"}
    assert str(run(["fp16"], seeds=3, margin=MARGIN)) == str(first)
    with pytest.raises(ValueError, match=r"margin names 'other', but .*baseline\.0\.json has"):
        run(margin={"other": 1})
    assert len(log) == 16


SCRIPT = """
import os, sys, torch, halfwave
calls = 0
def train(seed):
    global calls
    calls += 1
    if str(calls) in {"never", "ever"} or str(calls) == sys.argv[1]:
        os.kill(os.getpid(), 9)
    return {"loss": torch.fft.rfft(torch.randn(64)).abs().mean()}
print(halfwave.study(train, ["bf16"], seeds=3, margin={"loss": 0.1}, out=sys.argv[2]))
print(calls, "matplotlib" in sys.modules)
"""


def test_a_study_resumes_after_a_kill(tmp_path, monkeypatch, capsys):
    def launch(fatal_call):
        command = [sys.executable, "-c", SCRIPT, fatal_call, tmp_path / "killed"]
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "ops/python")

    assert launch("5").returncode == -signal.SIGKILL
    *resumed, last = launch("0").stdout.splitlines()
    assert last == "5 False"
    monkeypatch.setattr(sys, "argv", ["", "0", tmp_path / "whole"])
    exec(SCRIPT, {})
    assert resumed == capsys.readouterr().out.splitlines()[:-1]


MODULE = """
import functools, torch
RATE = 0.1
class Model:
    def loss(self):
        return torch.fft.fft(torch.ones(4)).abs().sum() * 2
def fit(seed, options, epochs=3):
    return {"loss": Model().loss() * RATE}
train = functools.partial(fit, options={"start": torch.ones, "width": 8})
"""


def study_module(source, folder):
    namespace = {"__name__": "users_module"}
    exec(source, namespace)
    return halfwave.study(namespace["train"], ["fp16"], seeds=1, margin=MARGIN, out=folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RATE = 0.1", "RATE = 0.2", "RATE in fit is 0.1 there and 0.2 now"),
        ('"width": 8', '"width": 9', "the list of arguments"),
        ("8})", "8}, epochs=5)", "the list of arguments"),
        ("torch.ones,", "torch.rand,", "the list of arguments"),
        ("epochs=3", "epochs=4", "the code of fit"),
        ("* RATE", "+ RATE", "the code of fit"),
        ("* 2", "* 3", "the code of Model.loss"),
        ("fit", "other", "train is fit there and other now"),
    ],
)
def test_a_folder_of_another_function_is_refused(old, new, message, tmp_path):
    first = study_module(MODULE, tmp_path)
    with pytest.raises(ValueError, match=f"other settings: {message}"):
        study_module(MODULE.replace(old, new), tmp_path)
    assert study_module("# A comment.\n" + MODULE, tmp_path).runs == first.runs


def test_another_torch_is_refused_until_its_line_is_deleted(tmp_path, monkeypatch):
    first = study_module(MODULE, tmp_path)
    monkeypatch.setattr(torch, "__version__", "99")
    with pytest.raises(ValueError, match=r"torch is \S+ there and 99 now"):
        study_module(MODULE, tmp_path)
    lines = (tmp_path / "settings.json").read_text().splitlines()
    (tmp_path / "settings.json").write_text("".join(x for x in lines if '"torch":' not in x))
    assert study_module(MODULE, tmp_path).runs == first.runs


def test_strange_files_are_named_and_a_copy_counts_once(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    first = study_module(MODULE, ours)
    study_module(MODULE.replace("0.1", "0.2"), theirs)
    own = (ours / "runs/fp16.0.json").read_text()
    (ours / "runs/._fp16.0.json").write_text("macOS")
    for text, message in [
        (own[:20], "cannot be read"),
        (own.replace('"format_version": 1', '"format_version": 2'), "cannot be read.*version is 2"),
        (own.replace('"loss": ', '"loss": -'), "another file has other figures"),
        ((theirs / "runs/fp16.0.json").read_text(), "comes from a study of other settings"),
    ]:
        (ours / "runs/stray.json").write_text(text)
        with pytest.raises(ValueError, match=rf"stray\.json: {message}"):
            study_module(MODULE, ours)
    (ours / "runs/stray.json").write_text(own)
    assert study_module(MODULE, ours).runs == first.runs
    with pytest.raises(ValueError, match="is not empty"):
        study_module(MODULE, tmp_path)


def test_the_plot_and_the_page_hold_the_figures_and_keep_names_as_text(tmp_path):
    names = [f"<script>$^${number}" for number in range(5)]
    settings = dict(matplotlib.rcParams)

    def train(seed):
        return dict.fromkeys(names, simulated({"bf16": -1})(seed)["loss"])

    result = halfwave.study(train, seeds=4, margin=dict.fromkeys(names, 0.1))
    figure = result.plot(tmp_path / "study.png")
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")
    assert [panel.get_title() for panel in figure.axes] == names
    figure.savefig(tmp_path / "later.svg")
    test = where(result.comparisons, arm="bf16")[0]["test"]
    _, _, (bar,) = figure.axes[0].containers[2]
    assert bar.get_segments()[0][:, 0] == pytest.approx([test["low"], test["high"]])
    assert figure.axes[0].get_yticklabels()[2].get_text() == "bf16"

    result.to_html(tmp_path / "study.html")
    page = Page(tmp_path / "study.html")
    assert "script" not in page.tags
    assert all(name in page.text for name in names)
    assert page.text.count("lower{mean:+.3g} [{low:+.3g}, {high:+.3g}]".format(**test)) == 5
    assert [link[:18] for link in page.links] == ["data:image/svg+xml"]
    assert dict(matplotlib.rcParams) == settings
    assert matplotlib.rcParams["text.parse_math"]


WAYS_TO_HOLD_A_SETTING = {
    "option": "options = argparse.Namespace(rates=[RATE])\ndef train(seed): return options.rates",
    "base": "class A:\n  rate = RATE\nclass B(A): pass\ndef train(seed): return B.rate",
    "static": "class A:\n  rate = staticmethod(lambda: RATE)\ndef train(seed): return A.rate()",
    "property": "class A:\n  rate = property(lambda _: RATE)\ndef train(seed): return A().rate",
    "cache": "rate = functools.cache(lambda: RATE)\ndef train(seed): return rate()",
    "partial": "rate = functools.partial(abs, RATE)\ndef train(seed): return rate()",
    "wraps": "def plain(seed): pass\ntrain = functools.wraps(plain)(lambda seed: RATE)",
    "default": "def train(seed, rates=[RATE]): return rates",
    "tensor": "train = functools.partial(lambda seed, rate: rate, rate=torch.tensor(RATE))",
}


@pytest.mark.parametrize("way", WAYS_TO_HOLD_A_SETTING)
def test_a_changed_setting_is_seen_wherever_it_is_held(way):
    def described(rate):
        module = {"__name__": "users", "RATE": rate}
        exec(f"import argparse, functools, torch\n{WAYS_TO_HOLD_A_SETTING[way]}", module)
        return halfwave.studying.settings.describe(module["train"])

    assert described(1.0) == described(1.0) != described(5.0)
