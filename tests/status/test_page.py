"""The status page in Chromium."""

import pytest
from selenium.webdriver.common.by import By

from cacheserver.protocol.scopes import escape
from testbed.processes import new_token
from tests.status.browser import chromium
from tests.status.traffic import compile_and_hit, report_job


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        driver.set_window_size(1280, 900)
        yield driver


def find(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def texts(browser, selector):
    return [element.text for element in find(browser, selector)]


def test_an_empty_cache_says_what_to_do(browser, server):
    browser.get(server.url)
    assert texts(browser, "#advice")[0].startswith("The cache is empty")
    assert [server.url in lines for lines in texts(browser, "#paste pre")] == [True] * 3


def test_it_shows_traffic_narrows_by_link_and_loads_nothing(browser, server):
    compile_and_hit(server, "torch/12.4/main", hits=9, compile_ms=20_000)
    compile_and_hit(server, "torch/13.0/main", hits=1)
    compile_and_hit(server, "vision/13.0/feature/x", hits=3)
    for ref, hits in (("main", 96), ("refs/pull/7", 12), ("refs/pull/8", 90)):
        report_job(server, f"torch/12.4/{ref}", name="linux", hits=hits, misses=100 - hits)
    browser.get_log("browser")
    browser.get(server.url)

    assert texts(browser, ".figure b") == ["81%", "3.1 min"]
    assert texts(browser, "#projects .rate") == ["83%", "75%"]
    assert texts(browser, "#cuda-versions .rate") == ["90%", "67%"]
    assert max(bar.size["height"] for bar in find(browser, "#hit-rate rect:not(.rest)")) > 50
    assert texts(browser, ".fell .ref") == ["refs/pull/7"]
    assert texts(browser, ".fell .badge") == ["fell from 96%"]
    newest, fallen, oldest = (
        row.value_of_css_property("background-color") for row in find(browser, "#jobs tbody tr")
    )
    assert newest == oldest != fallen
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []

    for link in ("torch", "13.0", "Last hour"):
        browser.find_element(By.LINK_TEXT, link).click()
    assert browser.title == "cacheserver: torch, 13.0, last hour"
    assert texts(browser, ".figure b") == ["50%", "1 s"]
    browser.find_element(By.LINK_TEXT, "torch ×").click()
    assert texts(browser, "#scopes .ref") == ["feature/x", "main"]


def test_names_stay_text_and_fit_a_phone(browser, server):
    branch = "</title><img/src=x/onerror=alert(1)>\"'&amp;#ü{{7}}" + "w" * 200
    name = "<script>alert(2)</script>"
    compile_and_hit(server, f"torch/cpu/{escape(branch)}", hits=1)
    report_job(server, f"torch/cpu/{escape(branch)}", name=name, tool="<i>", hits=1)
    browser.get(server.url)
    find(browser, "#scopes .ref a")[0].click()

    assert texts(browser, "td.ref") == [branch, branch]
    assert texts(browser, "td.job") == [f"{name} <i>"]
    assert branch in browser.title
    assert find(browser, "img, script, i") == []
    browser.set_window_size(400, 800)
    try:
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    finally:
        browser.set_window_size(1280, 900)


def test_the_browser_answers_the_challenge_with_a_token_as_password(browser, start_server, tmp_path):
    key = tmp_path / "key"
    key.write_text("0123456789abcdef" * 4)
    server, admin, mine = (
        start_server("--auth-key-file", key),
        new_token(key, "--admin"),
        new_token(key, "--project", "mine"),
    )
    for project in ("mine", "secret"):
        compile_and_hit(server, f"{project}/cpu/main", hits=1, token=admin)
    browser.get(server.url.replace("://", f"://anyone:{mine}@"))
    browser.find_element(By.LINK_TEXT, "Last hour").click()
    assert texts(browser, "#scopes .project") == ["mine"]
    assert mine not in browser.page_source
