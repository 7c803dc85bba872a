import pandas as pd

from trialwise.report.formatting import DisplayTable
from trialwise.report.html import render_html
from trialwise.report.sections import Paragraph, Report, Section, build_terminal_section
from trialwise.report.terminal import render_text


def build_report(*sections, simulated=False):
    return Report("Title", sections, simulated)


def test_backticks_mark_code_and_markup_is_escaped():
    page = render_html(build_report(Section("", [Paragraph('Add `a = "x"` or `b`, not `<i>`.')])))
    assert "Add <code>a = &#34;x&#34;</code> or <code>b</code>, not `&lt;i&gt;`." in page


def test_a_paragraph_links_to_a_section_by_its_label():
    source = Section("Findings", [Paragraph("Text.", link="Prior checks")])
    page = render_html(build_report(source, Section("The priors", [], label="Prior checks")))
    assert 'Text. See <a href="#prior-checks">The priors</a>.' in page
    assert 'id="prior-checks"' in page


def test_each_renderer_shows_only_its_sections():
    report = build_report(
        Section("Page", [Paragraph("html only")]), build_terminal_section(Paragraph("[b]x"))
    )
    assert render_text(report) == "[b]x"
    assert "html only" in render_html(report)
    assert "[b]x" not in render_html(report)


def test_both_renderers_mark_tables_of_simulated_data():
    section = Section("Values", [DisplayTable("Means", pd.DataFrame({"mean": [0.5]}))], show_in_terminal=True)
    for render in (render_html, render_text):
        assert "Means (simulated data)" in render(build_report(section, simulated=True))
        assert "simulated" not in render(build_report(section))
