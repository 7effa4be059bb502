"""The status page in Chromium."""

import base64

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from cacheserver.protocol.scopes import escape
from testbed.processes import new_token, wait_for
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


def click(browser, text):
    browser.find_element(By.LINK_TEXT, text).click()


def test_every_job_can_be_found_and_has_a_page(browser, server):
    names = [f"job-{number}" for number in range(23)] + ["夜間\u3000a\u00a0b\u200cc 👩\u200d💻"]
    causes = [
        {"kind": "macro", "subject": "BUILD_ID", "files": 1, "seconds": 9},
        {"kind": "header", "subject": "<b>version.h", "files": 198, "seconds": 2220},
    ]
    for name in ("job-3", *names):
        report_job(server, "torch/cpu/main", name=name, hits=7, misses=1, causes=causes)
    browser.get(server.url)
    seen = [each.get_attribute("textContent") for each in find(browser, "td.job a")]
    assert texts(browser, "#paging") == ["Jobs 1 to 20 of 25. Older"]
    click(browser, "Older")
    assert seen + texts(browser, "td.job a") == [*names[::-1], "job-3"]

    find(browser, "input[type=search]")[0].send_keys("JOB-3", Keys.ENTER)
    wait_for(lambda: "name=JOB-3" in browser.current_url)
    assert texts(browser, "td.job a") == ["job-3", "job-3"]
    click(browser, "job-3")
    assert (browser.title, texts(browser, "#hit-rate b")) == ("cacheserver: job-3", ["88%"])
    assert texts(browser, "#causes td") == [
        "header <b>version.h",
        "198",
        "37 min",
        "macro BUILD_ID",
        "1",
        "9 s",
    ]
    assert texts(browser, "#jobs td.job a") == ["job-3"]
    click(browser, "All jobs of torch")
    assert len(find(browser, "#jobs td.job")) == 20
    assert texts(browser, "#lost b") == ["15.5 h"] and find(browser, "#lost rect")
    assert texts(browser, "#causes td")[:4] == ["header <b>version.h", "25", "4,950", "15.4 h"]
    assert [server.metric("miss_seconds_total", reason=kind) for kind in ("header", "macro")] == [55_500, 225]


def test_shared_host_compiles_and_write_only_jobs_are_in_the_totals(browser, server):
    compile_and_hit(server, "torch/cpu/main", hits=3)
    report_job(server, "torch/12.4/main", name="linux", hits=3, misses=1, host_hits=3, host_misses=1)
    report_job(server, "torch/12.4/main", name="linux", misses=50, write_only=True)
    browser.get(server.url)
    for _ in ("all", "narrowed"):
        assert texts(browser, "#hit-rate .figure") == ["75% 3 hits 1 miss"]
        assert texts(browser, "#hit-rate .note")[0].startswith("54 compiles in all")
        assert (texts(browser, ".badge"), texts(browser, "#jobs .rate")) == (["write-only"], ["–", "75%"])
        click(browser, "12.4")


def test_every_figure_is_in_sight_on_a_phone(browser, server):
    compile_and_hit(server, "pytorch.pytorch/12.4/release/2.4", hits=3)
    causes = [{"kind": "header", "subject": "include/" * 20, "files": 198, "seconds": 2220}]
    for _ in range(2):
        job = report_job(server, "pytorch.pytorch/12.4/release/2.4", name="n" * 90, hits=12345, causes=causes)
    screen = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    try:
        for page, least in (("", 18), (f"?job={job}", 8)):
            browser.get(f"{server.url}/{page}")
            boxes = [cell.rect for cell in find(browser, "td.number, td.rate")]
            assert len(boxes) >= least
            assert all(box["width"] > 20 and 0 < box["x"] < 370 - box["width"] for box in boxes)
            assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_a_viewer_can_sign_in_and_out_and_every_error_leads_back(browser, start_server, tmp_path):
    (config := tmp_path / "config.toml").write_text("[projects.open]\nanonymous_read = true\n")
    admin, mine = (new_token(tmp_path / "key", *rights) for rights in (["--admin"], ["--project", "mine"]))
    server = start_server("--auth-key-file", tmp_path / "key", "--config", config)
    for project in ("open", "mine", "secret"):
        compile_and_hit(server, f"{project}/cpu/main", hits=1, token=admin)

    def follow_the_token_link(token):
        """What the browser does with each password that it holds or is given, as it cannot be typed here."""
        basic = base64.b64encode(f"anyone:{token}".encode()).decode()
        target = "/" + find(browser, "#token")[0].get_dom_attribute("href")
        return server.get(target, headers={"Accept": "text/html", "Authorization": f"Basic {basic}"})

    browser.get(server.url)
    assert (texts(browser, "#scopes .project"), texts(browser, "#token")) == (["open"], ["Sign in"])
    assert (find(browser, "#filters a"), "secret" in browser.page_source) == ([], False)
    assert "--project open --write main" in texts(browser, "#paste .note")[1]
    assert [follow_the_token_link(token).status for token in ("", "wrong", mine)] == [401, 401, 303]
    assert server.get("/?project=secret").status == 401

    browser.get(f"{server.url.replace('://', f'://anyone:{mine}@')}/?leave=none")
    browser.get(server.url)  # With a password in the URL, Chromium sends it only when it is asked to.
    assert texts(browser, "#scopes .project") == ["mine"]
    for query, status in (("project=secret", 403), ("period=ever", 400), ("job=" + "0" * 16, 404)):
        browser.get(f"{server.url}/?{query}")
        assert texts(browser, "#error h2") == [f"Error {status}"]
        assert texts(browser, "#token") == ["Sign out or change token"]
        click(browser, "Back to the status page")
        assert texts(browser, "#scopes .project") == ["mine"]
    signed_out = follow_the_token_link(mine)
    assert (signed_out.status, "Back to the status page" in signed_out.text) == (401, True)
    assert signed_out.headers["WWW-Authenticate"].startswith("Basic")
    assert follow_the_token_link(admin).status == 303
    click(browser, "open")
    assert texts(browser, "#scopes .project") == ["open"]
    click(browser, "Sign out or change token")
    browser.get(server.url)
    assert texts(browser, "#token") == ["Sign in"]
