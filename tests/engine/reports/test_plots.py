from xml.etree import ElementTree

from winnow.reports.plots import Chart, Line, save_chart, svg

LABEL = r"_$\bad$ <script> 代数"
LINE = Line(LABEL, [1, 2, 4], [0.1, 0.2, 0.4], [0, 0.1, 0.3], [0.2, 0.3, 0.5])
CHART = Chart("Accuracy", "N", "correct", [LINE], log_x=True, percent=True)


def test_a_label_is_drawn_as_it_was_written():
    assert LABEL in ElementTree.fromstring(svg(CHART)).itertext()


def test_the_suffix_names_the_format(tmp_path):
    save_chart(CHART, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
