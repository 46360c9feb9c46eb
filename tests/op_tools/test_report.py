"""The HTML report, as Chromium shows it."""

import shutil
import sys
import types

import pytest
import torch
from selenium import webdriver
from selenium.webdriver.common.by import By

import op_tools
from tests.op_tools.support import Fault, values

aten = torch.ops.aten
MARKUP = "<img src=x onerror=document.title=1></title><script>document.title=1</script>"


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs a browser (Debian: apt install chromium chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # The sandbox refuses to run as root, as CI does. The page needs no network, so it gets none.
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "disable-gpu"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.mark.slow
def test_report_shows_mismatches_the_first_overflow_and_a_time_chart(
    browser, tmp_path, monkeypatch
):
    now = [1.0]
    monkeypatch.setattr(
        "op_tools._base.clock.time", types.SimpleNamespace(perf_counter=lambda: now[0])
    )
    monkeypatch.setattr(sys, "argv", ["train.py", MARKUP])

    def taking(seconds):
        return lambda *_: now.append(now.pop() + seconds)

    x = values(4, requires_grad=True)
    with (
        Fault(aten.abs, lambda result, _: result.add_(1e-3)),
        Fault(aten.sigmoid),
        Fault(aten.tanh, taking(1)),
        Fault(aten.tanh_backward, taking(3)),
        Fault(aten.erf, taking(2)),
        op_tools.OpAutoCompare(),
        op_tools.OpOverflowCheck(),
        op_tools.OpTimeMeasure(),
    ):
        x.abs(), x.sigmoid(), x.erf()
        x.tanh().sum().backward()
        infinite = x / 0  # <b>not bold</b>
        infinite - infinite
    op_tools.write_report(tmp_path / "report.html")
    browser.get((tmp_path / "report.html").as_uri())

    def select(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    def shown(selector):
        return [each.text.removeprefix("torch.Tensor.") for each in select(selector) if each.text]

    assert shown("#mismatches .op") == ["sigmoid", "abs"]
    select("#mismatches summary")[0].click()
    assert shown("#mismatches details .op") == ["abs", "sigmoid"]
    (first,) = shown("#overflow .first")
    assert first.startswith("div, forward") and "infinite = x / 0 # <b>not bold</b>" in first

    assert shown("#time .op")[:2] == ["tanh", "erf"]
    widths = [bar.rect["width"] for bar in select("#time .chart span")[:4]]
    assert widths[0] > 10
    assert widths == pytest.approx([widths[0] * share for share in (1, 3, 2, 0)], abs=3)

    assert MARKUP in browser.title
    assert not select("script, img, b, link, [src], [href]")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []
    for width in (1200, 500):
        browser.set_window_size(width, 800)
        page = "document.documentElement"
        assert browser.execute_script(f"return {page}.scrollWidth <= {page}.clientWidth")
