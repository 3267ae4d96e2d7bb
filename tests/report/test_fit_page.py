import json
import shutil
import subprocess

import numpy as np
import pytest
from bs4 import BeautifulSoup

import thetahat as th

COLUMN, LEVEL = "<script>document.title='ran'</script>", '"><img src=x onerror="document.title=1">'
#: Appended to a copy of the page, to tell what the browser made of it.
PROBE = """<script>addEventListener("load", () => { document.body.textContent = JSON.stringify({
  title: document.title, text: document.body.innerText, widths: [...document.images].map(i => i.naturalWidth),
  scripts: document.scripts.length, requests: performance.getEntriesByType("resource").length,
  overflows: document.documentElement.scrollWidth > innerWidth })})</script>"""


@pytest.fixture(scope="module")
def fit():
    values = np.random.default_rng(0).normal(size=20)
    return th.fit(f"`{COLUMN}` ~ normal(m[g], sd)", {COLUMN: values, "g": [LEVEL, "b"] * 10})


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    fit.report(path := tmp_path_factory.mktemp("report") / "fit.html")
    return path


def test_the_page_is_self_contained_and_names_stay_text(fit, page):
    soup = BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser")
    assert not soup.select("script, link, iframe, object, [href], [onerror]")
    assert [image["src"][:5] for image in soup.select("[src]")] == ["data:"] * 3
    assert COLUMN in soup.h1.text
    assert [cell.text for cell in soup.select("tbody th")] == list(fit.estimate)
    assert float(soup.select_one("tbody td").text) == pytest.approx(next(iter(fit.estimate.values())), 1e-4)


def test_a_notebook_shows_the_estimates(fit):
    soup = BeautifulSoup(fit._repr_html_(), "html.parser")
    assert not soup.select("script, img")
    assert f"m[{LEVEL}]" in [cell.text for cell in soup.select("tbody th")]


@pytest.mark.browser
def test_a_browser_shows_the_pictures_and_runs_nothing(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert browser, "This test needs Chromium on the PATH."
    # Without the content policy, so that the escaping alone has to hold.
    text = page.read_text(encoding="utf-8").replace("Content-Security-Policy", "x")
    (copy := tmp_path / "probe.html").write_text(text.replace("</body>", f"{PROBE}</body>"), encoding="utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    command = [browser, *flags, "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, "--dump-dom", copy.as_uri()], capture_output=True, timeout=120, check=True)
    seen = json.loads(BeautifulSoup(shown.stdout, "html.parser").body.text)
    assert seen["title"] == f"Fit of {COLUMN}"
    assert f"m[{LEVEL}]" in seen["text"]
    assert len(seen["widths"]) == 3
    assert min(seen["widths"]) > 300
    assert (seen["scripts"], seen["requests"], seen["overflows"]) == (1, 0, False)
