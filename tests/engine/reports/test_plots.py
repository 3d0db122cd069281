import re
from xml.etree import ElementTree

from winnow.reports.plots import Chart, Line, save_chart, svg

LABEL = r"_$\bad$ <script> 代数"
LINE = Line(LABEL, [1, 2, 4], [0.1, 0.2, 0.4], [0, 0.1, 0.3], [0.2, 0.3, 0.5])
CHART = Chart("Accuracy", "N", "correct", [LINE], log_x=True, percent=True)


def test_a_label_is_drawn_as_it_was_written():
    assert LABEL in ElementTree.fromstring(svg(CHART)).itertext()


def test_a_line_shows_around_those_that_lie_on_it():
    heights = [[0.1, 0.2, 0.4], [0.9, 0.8, 0.7], [0.1, 0.2, 0.5], [0.1, 0.2, 0.5]]
    chart = Chart("", "", "", [Line("", [1, 2, 4], y) for y in heights])
    paths = ElementTree.fromstring(svg(chart)).iterfind(".//{*}path[@clip-path]")
    styles = [path.get("style") for path in paths if "opacity" not in path.get("style")]
    under, apart, between, top = (float(re.search(r"width: ([\d.]+)", s)[1]) for s in styles)
    assert under > between + 2 > top + 4 and apart == top


def test_the_suffix_names_the_format(tmp_path):
    save_chart(CHART, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
