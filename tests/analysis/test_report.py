import json
import os
import re
import shutil
import subprocess
from html import escape

import numpy as np
import pytest
from bs4 import BeautifulSoup
from reference import blobs
from sklearn.neighbors import NearestCentroid

from allsvm import compare
from allsvm.analysis.pages import shade

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
SCRIPT = "<script>document.title = 'ran'</script>"
LABELS = [SCRIPT, '"><img src=x onerror="document.title = 1">', "{{ 7 * 7 }}", "細胞" + "x" * 150]

# Looks at the report in a frame as wide as a phone.
PROBE = """<meta charset="utf-8"><iframe width="360" height="700" srcdoc="{page}" onload="
  const page = this.contentDocument;
  document.body.textContent = JSON.stringify({{
    title: page.title,
    scripts: page.scripts.length,
    drawn: [...page.images].map(image => image.naturalWidth > 0),
    labels: [...page.querySelectorAll('.matrix tbody bdi')].map(label => label.textContent),
    fetched: this.contentWindow.performance.getEntriesByType('resource').map(item => item.name),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  }})"></iframe>"""


@pytest.fixture(name="result", scope="module")
def result_fixture():
    X, y = blobs(60, 4, 3)
    machines = {SCRIPT: "unified", "vapnik": "vapnik", r"$\x$ 基準": NearestCentroid()}
    return compare(X, np.array(LABELS)[y], machines, cv=2)


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_in_a_browser_labels_stay_text_nothing_is_fetched_and_a_phone_is_wide_enough(
    result, tmp_path
):
    # Without the page's security policy, so that the escaping must hold alone.
    page, removed = re.subn("<meta http-equiv=.*?>", "", result.to_html(title=SCRIPT))
    assert removed == 1
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE.format(page=escape(page)), encoding="utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=300).stdout
    seen = json.loads(BeautifulSoup(dom.decode(), "html.parser").body.text)
    assert sorted(seen.pop("labels")) == sorted(LABELS)
    expected = {"scripts": 0, "drawn": [True, True], "fetched": [], "overflow": 0}
    assert seen == expected | {"title": f"{SCRIPT} compared"}


def test_the_page_opens_with_the_verdict_and_refers_to_no_other_file(result, tmp_path):
    result.to_html(tmp_path / "report.html")
    page = BeautifulSoup((tmp_path / "report.html").read_text(encoding="utf-8"), "html.parser")
    assert page.p.text == result.verdict
    assert {tag.get("src", tag.get("href"))[:5] for tag in page.select("[src], [href]")} == {
        "data:"
    }
    assert "url(" not in page.style.text and page.script is None
    counts = [int(cell.text or 0) for cell in page.select(".matrix td:not(.recall)")]
    assert counts == list(result.confusion().to_numpy().ravel())
    assert len(page.select(".map .chosen")) == 1


def test_the_notebooks_view_is_escaped_too(result):
    view = BeautifulSoup(result._repr_html_(), "html.parser")
    assert view.script is None and SCRIPT in view.table.text


def test_the_terminals_view_shows_no_control_characters():
    result = compare(*blobs(), {"red\x1b[31m": "unified"}, C=1)
    assert "\x1b" not in repr(result) and "[31m" in repr(result)


def test_of_very_many_classes_the_page_shows_the_most_confused():
    y = np.arange(160) % 40
    X = np.minimum(y, 38)[:, None] + np.random.default_rng(0).normal(size=(160, 2)) / 1000
    result = compare(X, y, [NearestCentroid()], cv=2, encoder=None)
    page = BeautifulSoup(result.to_html(), "html.parser")
    labels = [label.text for label in page.select(".matrix tbody bdi")]
    assert len(labels) == 30 and labels[-2:] == ["38", "39"]
    assert {label.text for label in page.select(".confusions bdi")} == {"38", "39"}


def test_shades_darken_steadily_and_their_text_meets_the_wcag_contrast():
    luminances = []
    for depth in np.linspace(0, 1, 41):
        background, ink = re.findall("#(\\w+)", shade(depth))
        channels = np.frombuffer(bytes.fromhex(background), np.uint8) / 255
        luminance = ((channels + 0.055) / 1.055) ** 2.4 @ (0.2126, 0.7152, 0.0722)
        assert ((luminance + 0.05) / 0.05 if ink == "000" else 1.05 / (luminance + 0.05)) >= 4.5
        luminances.append(luminance)
    assert (np.diff(luminances) < 0).all()
