"""Line charts in one style, as SVG for pages or as image files."""

import io
import itertools
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from winnow.atomic import replacing
from winnow.urls import Named, place_of

_COLOURS = ("#2563eb", "#d97706", "#059669", "#db2777", "#7c3aed", "#0891b2", "#65a30d", "#dc2626")
_INK = "#7b8494"  # reads on a light page and on a dark one
_STYLE = {
    "font.size": 10,
    "font.family": "sans-serif",
    "text.parse_math": False,  # labels are users' text
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",  # the browser has fonts for any script
    "svg.hashsalt": "winnow",
}
_INDISTINCT = 0.01  # of a chart's height, which is about a line's width
_LAYER_WIDTH = 2.8  # points
_DRAWING = threading.Lock()  # matplotlib's settings are global


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] | None = None  # with `high`, a band around the line
    high: Sequence[float] | None = None
    dashed: bool = False  # a ceiling or a baseline, drawn in grey
    colour: int | None = None  # a place in the palette, to match another chart's line


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_x: bool = False
    percent: bool = False  # y is a share, shown as a percentage


def svg(chart: Chart) -> bytes:
    """The chart for a page, which gives it its title and background."""
    content = io.BytesIO()
    _draw(chart, content, "", format="svg", transparent=True, metadata={"Date": None})
    return content.getvalue()


def save_chart(chart: Chart, path: Named) -> None:
    """Write the chart in the format of the suffix: .png, .svg or .pdf."""
    content = io.BytesIO()
    _draw(chart, content, chart.title, format=place_of(path).suffix[1:].lower() or None, dpi=130)
    with replacing(place_of(path)) as file:
        file.write(content.getvalue())


def _draw(chart: Chart, target: Any, title: str, **saving: Any) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    with _DRAWING, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(6.0, 4.0), layout="constrained")
        axes = figure.subplots()
        places = itertools.count()
        drawn = [
            _line(axes, one, _colour(one, places), covering)
            for one, covering in zip(chart.lines, _layers_above(chart.lines), strict=True)
        ]
        axes.set(title=title, xlabel=chart.x_label, ylabel=chart.y_label)
        _scales(axes, chart)
        if drawn:
            labels = [one.label for one in chart.lines]
            columns = 2 if max(map(len, labels)) <= 36 else 1
            figure.legend(drawn, labels, loc="outside lower center", ncols=columns, frameon=False)
        figure.savefig(target, **saving)


def _colour(line: Line, places: Iterator[int]) -> str:
    if line.dashed:
        return _INK
    return _COLOURS[(next(places) if line.colour is None else line.colour) % len(_COLOURS)]


def _layers_above(lines: Sequence[Line]) -> list[int]:
    """For each solid line, how many later ones lie stacked on some stretch of it."""
    heights = [y for line in lines for ys in (line.y, line.low, line.high) for y in ys or ()]
    near = _INDISTINCT * (max(heights, default=0) - min(heights, default=0))
    layers = [0] * len(lines)
    for under, over in reversed(list(itertools.combinations(range(len(lines)), 2))):
        if not (lines[under].dashed or lines[over].dashed):
            other = dict(zip(lines[over].x, lines[over].y, strict=True))
            points = zip(lines[under].x, lines[under].y, strict=True)
            close = [x in other and abs(other[x] - y) <= near for x, y in points]
            if all(close) or any(map(all, itertools.pairwise(close))):
                layers[under] = max(layers[under], layers[over] + 1)
    return layers


def _line(axes: Any, line: Line, colour: str, layers_above: int) -> Any:
    """A line under others is drawn wider, to show on both sides. Dashes go on top of all."""
    if line.low is not None and line.high is not None:
        axes.fill_between(line.x, line.low, line.high, color=colour, alpha=0.08, linewidth=0)
    marker = "o" if len(line.x) == 1 or (len(line.x) <= 24 and not line.dashed) else ""
    width = 1.5 + _LAYER_WIDTH * layers_above
    style = {"linestyle": "--", "zorder": 3} if line.dashed else {"solid_capstyle": "round"}
    return axes.plot(
        line.x, line.y, color=colour, marker=marker, linewidth=width, markersize=width + 3, **style
    )[0]


def _scales(axes: Any, chart: Chart) -> None:
    from matplotlib import ticker

    axes.grid(axis="y", color=_INK, alpha=0.2, linewidth=0.6)
    if chart.log_x:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:,.0f}" if x >= 1 else f"{x:g}")
    if chart.percent:
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1.0))
