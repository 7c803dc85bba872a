import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import trialwise
from tests.browser import find_broken_images, measure_overflow, open_page
from trialwise.report.figures import render_figure

pytestmark = pytest.mark.slow

PRINT_WIDTH_PX = 688


@pytest.fixture(scope="module")
def browser_page(markup_fit_directory):
    with open_page(markup_fit_directory / "report.html") as (page, events):
        yield page, events


def test_the_page_is_self_contained_and_logs_nothing(browser_page):
    page, events = browser_page
    assert page.locator("img").count() == 5
    assert find_broken_images(page) == []
    assert events == []


@pytest.mark.parametrize(("width", "media"), [(PRINT_WIDTH_PX, "print"), (390, "screen"), (1280, "screen")])
def test_the_page_does_not_overflow_horizontally(browser_page, width, media):
    assert measure_overflow(browser_page[0], width, media) == 0


def test_labels_are_escaped(browser_page):
    page, _ = browser_page
    assert page.locator("script, b").count() == 0
    text = page.locator("body").text_content()
    for label in ("<script>alert(1)</script>", r"<script> - $\nope{$", "site: <b>north", "south & east"):
        assert label in text


def test_labels_are_escaped_in_figures(markup_fit):
    for name in ("groups", "individuals", "predictive"):
        figure = getattr(trialwise.plots, name)(markup_fit)
        texts = set(ElementTree.fromstring(render_figure(figure, "svg")).itertext())
        assert {"<script>", r"$\nope{$"} <= texts
        figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_the_page_starts_with_the_verdict_and_the_findings(browser_page, markup_fit):
    page, _ = browser_page
    text = page.locator("body").text_content()
    assert (
        text.index(markup_fit.verdict[0])
        < text.index(markup_fit.findings[0])
        < text.index("sign, not its existence")
    )
    assert page.locator("h2").first.text_content() == "Findings"
    anchors = page.locator("h2[id]").evaluate_all("headings => headings.map(heading => heading.id)")
    assert " ".join(anchors) == (
        "effects prior-sensitivity groups contrasts sds individuals predictive-checks participants traces "
        "exclusions priors methods"
    )
    links = page.locator("nav a").evaluate_all("links => links.map(link => link.hash.slice(1))")
    assert links == anchors
    assert page.locator("p a[href='#exclusions']").count() == 1
    assert "simulated data" not in text.lower()
    assert "We analysed card sorting data" in text


def test_the_tables_match_the_fit(browser_page, markup_fit):
    page, _ = browser_page

    def get_cells(caption, row_index):
        table = page.locator("table", has=page.locator("caption", has_text=caption))
        return table.locator("tbody tr").nth(row_index).locator("td").all_text_contents()

    effect = markup_fit.effects.iloc[-1]
    assert get_cells(re.compile("^group: "), -1)[1:3] == [
        f"{effect['median']:z.2f}",
        f"[{effect.lower:z.2f}, {effect.upper:z.2f}]",
    ]
    sensitivity = markup_fit.sensitivity.iloc[-1]
    assert (
        get_cells("Sensitivity of group: ", -1)[1]
        == f"{sensitivity.sensitivity:.3f} ({sensitivity.noise:.3f})"
    )
    values = markup_fit.groups[markup_fit.groups["group"] == "<script>"]
    assert get_cells("Group medians with", 1)[:2] == ["<script>", "4"]
    assert [cell[:5] for cell in get_cells("Group medians with", 1)[2:]] == [
        f"{median:.3f}" for median in values["median"]
    ]
    assert get_cells("Exclusions", 0)[0] == markup_fit.exclusions["participant"].iloc[0]


def test_a_participants_table_adds_its_files(markup_fit_directory, markup_fit):
    correlations = pd.read_csv(markup_fit_directory / "correlations.csv").set_index(["group", "quantity"])
    labels = markup_fit.study.unit_labels
    units = labels.index[labels["group"] == "<script>"]
    tau = markup_fit.natural().sel(parameter="tau").to_numpy()[:, :, units].reshape(-1, len(units))
    age = markup_fit.study.participants.set_index("participant")["age"][labels["participant"][units]]
    expected = np.corrcoef(age, tau)[0, 1:].mean()
    assert correlations.loc[("<script>", "tau"), "r"] == pytest.approx(expected)
    assert set(pd.read_csv(markup_fit_directory / "splits.csv")["split"]) == {"age", "site"}
    assert (
        r"\textless{}b\textgreater{}north"
        in (markup_fit_directory / "tables" / "descriptives.tex").read_text()
    )


def test_every_table_marks_simulated_data(tiny_fit):
    files = {name: content.decode() for name, content in tiny_fit.render_report_files().items()}
    page = files.pop("report.html")
    assert page.count("(simulated data)</caption>") == page.count("<table>") > 8
    assert "We analysed simulated card sorting data" in page
    assert "tables/predictive.tex" in files
    assert all("(simulated data) (the fit did NOT converge)" in text for text in files.values())


def test_a_study_without_effects_or_schedule_still_has_a_report(tiny_study, tiny_config, tmp_path):
    study = tiny_study.drop(columns=["group", "rule", "age"])
    config = tiny_config | {"model": "category-rl", "task": {}}
    with pytest.warns(UserWarning, match="did NOT converge"):
        fit = trialwise.estimate(study, config=config, out=tmp_path / "results")
    page = (tmp_path / "results" / "report.html").read_text(encoding="utf-8")
    assert "There are no posterior predictive checks." in page
    assert 'id="effects"' not in page
    assert 'id="participants"' not in page
    assert fit.predictive.empty
    assert not (tmp_path / "results" / "predictive.csv").exists()
    for plot in (trialwise.plots.effects, trialwise.plots.predictive):
        with pytest.raises(trialwise.InputError, match="to plot"):
            plot(fit)
