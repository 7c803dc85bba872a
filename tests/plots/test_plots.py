import numpy as np
import pytest
from matplotlib.figure import Figure

from trialwise import plots


@pytest.mark.parametrize("name", plots.__all__)
def test_each_plot_is_a_standalone_figure_with_warnings_and_no_clipped_text(tiny_fit, name):
    figure = getattr(plots, name)(tiny_fit)
    assert isinstance(figure, Figure)
    assert figure.canvas.manager is None
    assert {"Simulated data", "Not converged"} <= {text.get_text() for text in figure.texts}
    bounding_box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert 0 <= bounding_box.x0 < bounding_box.x1 <= width
    assert 0 <= bounding_box.y0 < bounding_box.y1 <= height


def get_marker_positions(panel):
    return np.asarray(panel.collections[-1].get_offsets())[:, 0]


def get_row_labels(panel):
    return [label.get_text() for label in panel.get_yticklabels()]


def test_effects_are_plotted_at_their_medians(tiny_fit):
    (panel,) = plots.effects(tiny_fit).axes
    assert get_row_labels(panel) == list(tiny_fit.effects["parameter"])
    assert get_marker_positions(panel) == pytest.approx(tiny_fit.effects["median"].to_numpy())


def test_participants_are_plotted_below_their_group(tiny_fit):
    figure = plots.groups(tiny_fit)
    assert get_row_labels(figure.axes[0]) == ["HC", "PD"]
    tau = figure.axes[-1]
    assert get_marker_positions(tau) == pytest.approx(
        tiny_fit.groups.query("parameter == 'tau'")["median"].to_numpy()
    )
    x, y = tau.lines[0].get_xydata().T
    patients = tiny_fit.individuals.query("parameter == 'tau' and group == 'PD'")
    assert x[y > 1] == pytest.approx(patients["median"].to_numpy())


def test_individuals_are_sorted_within_each_group(tiny_fit):
    patients = tiny_fit.individuals.query("parameter == 'tau' and group == 'PD'")
    assert list(plots.individuals(tiny_fit).axes[-1].lines[-1].get_ydata()) == sorted(patients["median"])


def test_predictive_shows_the_observed_scores(tiny_fit):
    positions = np.concatenate([get_marker_positions(panel) for panel in plots.predictive(tiny_fit).axes])
    assert positions == pytest.approx(tiny_fit.predictive["observed"].to_numpy())


def test_each_trace_is_the_quantity_that_its_title_names(tiny_fit):
    for panel in plots.traces(tiny_fit).axes:
        quantity = " ".join(panel.get_title(loc="left").splitlines()[:-1])
        variable, _, labels = quantity.removesuffix("]").partition("[")
        draws = tiny_fit.idata["posterior"][variable]
        expected = draws.sel(dict(zip(draws.dims[2:], labels.split(", "), strict=True)))
        assert np.array_equal([line.get_ydata() for line in panel.lines], expected)
