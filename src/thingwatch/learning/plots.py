"""The report's plots, each as a PNG."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from thingwatch.core.text import printable
from thingwatch.learning.history import Epoch
from thingwatch.learning.metrics import Scores

MAX_LEGEND = 20
MAX_WRITTEN_CELLS = 16
MAX_TICKS = 60
MAX_LABEL = 32
_STYLE: Any = {
    "text.parse_math": False,  # a class named "$x$" is text
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": matplotlib.cycler(  # type: ignore[attr-defined]
        color=[matplotlib.colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2))]
    ),
}
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True, slots=True)
class Picture:
    caption: str
    png: bytes


def _plot(draw: Callable[Arguments, tuple[str, Figure]]) -> Callable[Arguments, Picture]:
    @wraps(draw)
    def picture(*arguments: Arguments.args, **named: Arguments.kwargs) -> Picture:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            caption, figure = draw(*arguments, **named)
            png = io.BytesIO()
            figure.savefig(png, format="png", dpi=110)
        return Picture(caption, png.getvalue())

    return picture


def _panels(count: int, height: float = 3.8, width: float = 4.6) -> tuple[Figure, list[Axes]]:
    figure = Figure((width * count, height), layout="constrained")
    return figure, [figure.add_subplot(1, count, place + 1) for place in range(count)]


def _labels(names: Sequence[str]) -> list[str]:
    return [printable(name)[:MAX_LABEL] for name in names]


def _grid(
    axes: Axes, values: NDArray[Any], rows: Sequence[str], columns: Sequence[str], **style: Any
) -> None:
    image = axes.imshow(values, aspect="auto", **style)
    axes.figure.colorbar(image, ax=axes, shrink=0.7)
    if max(len(rows), len(columns)) <= MAX_TICKS:
        axes.set_xticks(range(len(columns)), _labels(columns), rotation=90, fontsize=7)
        axes.set_yticks(range(len(rows)), _labels(rows), fontsize=7)


@_plot
def confusion(scores: Scores) -> tuple[str, Figure]:
    counts = scores.confusion
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = min(3.2 + 0.22 * len(counts), 8)
    figure, panels = _panels(2, side, side + 0.8)
    for axes, values, form in zip(panels, (counts, shares), ("d", ".2f"), strict=True):
        _grid(axes, values, scores.classes, scores.classes, cmap="Blues", vmin=0)
        axes.set(xlabel="predicted", ylabel="true")
        if len(counts) <= MAX_WRITTEN_CELLS:
            for row, column in zip(*counts.nonzero(), strict=True):
                value = values[row, column]
                colour = "white" if value > values.max() / 2 else "black"
                axes.text(column, row, f"{value:{form}}", ha="center", color=colour, size=6)
    return "Confusion matrix: counts, and shares of each true class", figure


@_plot
def curves(scores: Scores) -> tuple[str, Figure]:
    figure, (whole, zoomed, precision) = _panels(3, width=4)
    named = zip(_labels(scores.classes), scores.curves, strict=True)
    drawn = {name: curve for name, curve in named if curve.defined}
    for curve in drawn.values():
        whole.plot(*curve.roc(), linewidth=1)
        zoomed.plot(*curve.roc(), linewidth=1)
        precision.plot(*curve.precision_recall(), linewidth=1, drawstyle="steps-pre")
    if 0 < len(drawn) <= MAX_LEGEND:
        whole.legend(whole.lines, list(drawn), fontsize=6, loc="lower right")
    rates = {"xlabel": "false positive rate", "ylabel": "true positive rate"}
    whole.set(title="ROC", **rates)
    zoomed.set(title="ROC, zoomed", xlim=(0, 0.05), ylim=(0, 1.02), **rates)
    precision.set(title="Precision-recall", xlabel="recall", ylabel="precision", ylim=(0, 1.02))
    return "Each class against the rest", figure


@_plot
def calibration(scores: Scores) -> tuple[str, Figure]:
    figure, (reliability, spread) = _panels(2, 3)
    rows, confidence, right = scores.calibration()
    reliability.plot((0, 1), (0, 1), color="grey", linestyle=":")
    reliability.plot(confidence, right, marker="o")
    reliability.set(xlabel="confidence", ylabel="accuracy")
    spread.bar(confidence, rows, width=0.04)
    spread.set(xlabel="confidence", ylabel="examples", xlim=(0, 1.03))
    return "Calibration: on the dotted line, confidence equals accuracy", figure


@_plot
def learning(history: Sequence[Epoch], name: str = "", unit: str = "epoch") -> tuple[str, Figure]:
    figure, panels = _panels(2, 3)
    steps = [epoch.number for epoch in history]
    for axes, measure in zip(panels, ("loss", "accuracy"), strict=True):
        for part, field in (("training", measure), ("validation", f"validation_{measure}")):
            axes.plot(steps, [getattr(epoch, field) for epoch in history], ".-", label=part)
        axes.set(xlabel=unit, ylabel=measure)
        axes.legend()
    return f"Learning curves{name and f': {name}'}", figure


@_plot
def bars(caption: str, values: Mapping[str, float], unit: str) -> tuple[str, Figure]:
    shown = dict(list(values.items())[:MAX_TICKS])
    figure, (axes,) = _panels(1, 1 + 0.17 * len(shown), 6)
    axes.barh(range(len(shown)), list(shown.values()), tick_label=_labels(list(shown)))
    axes.invert_yaxis()
    axes.set(xlabel=unit)
    return caption, figure


@_plot
def heat_map(
    caption: str, values: NDArray[Any], rows: Sequence[str], columns: Sequence[str]
) -> tuple[str, Figure]:
    height, width = (min(2.6 + 0.13 * len(names), 10) for names in (rows, columns))
    figure, (axes,) = _panels(1, height, width + 1.5)
    limit = float(np.abs(values).max()) or 1.0
    _grid(axes, values, rows, columns, cmap="RdBu_r", vmin=-limit, vmax=limit)
    return caption, figure


@_plot
def distributions(
    features: Mapping[str, NDArray[Any]], truth: NDArray[Any], classes: Sequence[str]
) -> tuple[str, Figure]:
    figure, panels = _panels(len(features), 1.6 + 0.18 * min(len(classes), MAX_TICKS), 3)
    for axes, name, values in zip(panels, _labels(list(features)), features.values(), strict=True):
        groups = [values[(truth == n) & np.isfinite(values)] for n in range(len(classes))]
        axes.boxplot(groups, orientation="horizontal", showfliers=False)
        axes.set_yticks(range(1, len(classes) + 1), _labels(classes))
        axes.set(title=name)
        axes.label_outer()
    return "The most important features, by class", figure
