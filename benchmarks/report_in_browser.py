"""A report of 200 conditions and 12 methods in Chromium, wide and narrow: python benchmarks/report_in_browser.py FOLDER

The estimates are made up. The script fails if the page scrolls sideways, if a picture or a link is broken, or if it
asks for anything outside its own file. It leaves screenshots in the folder, and needs Playwright and `chromium`.
"""

import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/analysis"))

from made_up import shrinkage_study

from simstudy.analysis.reports.study_report import write_report

METHODS = ("ml", "lasso", "ridge", "scad", "mcp", "adaptive_lasso", "elastic_net[alpha=0.25, criterion=cv_1se]")
METHODS += ("horseshoe", "horseshoe_plus", "regularized_horseshoe", "spike_slab", "<b>mine</b> & $yours$")
FACTORS = {"n": [25, 50, 100, 200, 800], "loading": [0.4, 0.5, 0.6, 0.7, 0.8], "missing": [0, 0.1, 0.2, 0.4]}
FACTORS |= {"shape": ["normal", "strongly_skewed_and_heavy_tailed"]}
SCREENS = {"wide": {"width": 1600, "height": 1000}, "narrow": {"width": 360, "height": 740}}
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


def check(browser, report, name, screen):
    page, outside = browser.new_page(viewport=screen), []
    page.on("request", lambda request: outside.append(request.url) if request.url.startswith("http") else None)
    page.on("console", lambda message: outside.append(message.text))
    start = time.perf_counter()
    page.goto(report.resolve().as_uri())
    seconds = time.perf_counter() - start
    page.screenshot(path=report.with_name(f"{name}-top.png"))
    assert page.locator(".findings li").first.bounding_box()["y"] < screen["height"]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for link in page.locator(".findings a, nav a").all():
        link.click()
        target = page.locator(link.get_attribute("href"))
        assert target.is_visible() and -1 <= target.bounding_box()["y"] < screen["height"], link.get_attribute("href")
    page.locator(".findings a").first.click()
    page.screenshot(path=report.with_name(f"{name}-table.png"))
    page.locator("figure").first.scroll_into_view_if_needed()
    page.screenshot(path=report.with_name(f"{name}-figure.png"))
    height = page.evaluate("document.documentElement.scrollHeight")
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate(OVERFLOW) <= 0
    assert not outside, outside
    print(f"{name}: loaded in {seconds:.1f} s, {height:,} pixels long, {page.locator('figure').count()} figures")


if __name__ == "__main__":
    results, start = shrinkage_study(METHODS, FACTORS, replications=50), time.perf_counter()
    report = write_report(results, sys.argv[1])
    print(f"written in {time.perf_counter() - start:.0f} s, {report.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, screen in SCREENS.items():
            check(browser, report, name, screen)
