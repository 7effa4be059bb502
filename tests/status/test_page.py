"""The status page in Chromium."""

import pytest
from selenium.common import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.expected_conditions import staleness_of
from selenium.webdriver.support.wait import WebDriverWait

from cacheserver.protocol.scopes import escape
from testbed.processes import wait_for
from tests.auth.signing import SECRET, id_of, make_token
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
    assert "cacheclient.pyz" in texts(browser, "#paste pre")[0]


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
    seen = [each.get_attribute("textContent") for each in find(browser, "#jobs td.job a")]
    assert texts(browser, "#paging") == ["Jobs 1 to 20 of 25. Older"]
    click(browser, "Older")
    assert seen + texts(browser, "#jobs td.job a") == [*names[::-1], "job-3"]

    find(browser, "input[type=search]")[0].send_keys(" JOB-3 ", Keys.ENTER)
    wait_for(lambda: "JOB-3" in browser.current_url)
    assert texts(browser, "#jobs td.job a") == ["job-3", "job-3"]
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
    assert texts(browser, "#causes td")[:4] == ["header <b>version.h last job", "25", "4,950", "15.4 h"]
    assert [server.metric("miss_seconds_total", reason=kind) for kind in ("header", "macro")] == [55_500, 225]


def test_after_a_restart_a_job_s_page_has_its_wrong_hits_sentences_and_files(browser, server):
    text, advice, wrong = "macro BUILD_ID has another value", "Define it for one file", "a.c differs"
    cause = {"kind": "macro", "text": text, "advice": advice, "files": 3, "sources": ["a.c", "<b>.c"]}
    plain = {"kind": "uncacheable", "text": "it links", "files": 1, "sources": ["main.c"]}
    lists = {"causes": [cause], "plain": [plain], "costliest": [{"subject": "a.c"}], "wrong": [wrong]}
    report_job(server, "torch/cpu/main", name="verified", misses=3, wrong_hits=1, **lists)
    for number in range(20):
        report_job(server, "torch/cpu/main", name=f"later-{number}")
    assert server.stop() == 0
    browser.get(f"{server.start().url}/?project=torch&period=30d")

    assert (len(find(browser, "#jobs tbody tr")), texts(browser, "#troubled .badge")) == (20, ["1 wrong hit"])
    for more in ([], ["and 1 more"]):  # In the project's view, and then on the job's page.
        assert texts(browser, ".cause, .advice") == [text, f"{advice}.", "it links"]
        assert texts(browser, ".sources li") == ["a.c", "<b>.c", *more, "main.c"]
        if not more:
            click(browser, "last job")
    assert texts(browser, "#wrong > *") == ["--verify found 1 wrong hit", wrong]
    click(browser, "All jobs of torch")
    assert browser.title == "cacheserver: torch, last 30 days"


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


@pytest.mark.parametrize("width", [390, 1000])
def test_every_figure_is_in_sight(browser, server, width):
    scope = f"pytorch.pytorch/x-{'w' * 60}/release/2.4"
    compile_and_hit(server, scope, hits=3)
    causes = [
        {"kind": "header", "subject": "include/" * 20, "files": 198, "seconds": 2220, "sources": ["s" * 200]}
    ]
    for _ in range(2):
        job = report_job(server, scope, name="n" * 90, hits=12345, causes=causes)
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    try:
        for page, least in (("", 18), (f"?job={job}", 8)):
            browser.get(f"{server.url}/{page}")
            boxes = [cell.rect for cell in find(browser, "td.number, td.rate")]
            assert len(boxes) >= least
            assert all(box["width"] > 20 and 0 < box["x"] < width - 20 - box["width"] for box in boxes)
            assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def wait_for_the_next_page(browser, old_element):
    """While one page replaces another, Chromium may answer with an error of its own."""
    WebDriverWait(browser, 30, ignored_exceptions=[WebDriverException]).until(staleness_of(old_element))


def sign_in(browser, token):
    field = find(browser, "input[name=token]")[0]
    field.send_keys(token, Keys.ENTER)
    wait_for_the_next_page(browser, field)


def sign_out(browser):
    (button := find(browser, "#token button")[0]).click()
    wait_for_the_next_page(browser, button)


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "key").write_bytes(SECRET)
    return tmp_path / "key"


def test_a_form_signs_in_at_the_page_asked_for_and_out_of_every_tab(browser, start_server, key_file):
    server, mine = start_server("--auth-key-file", key_file), make_token("mine", "main")
    job = report_job(server, "mine/cpu/main", name="linux", token=mine)
    browser.get(asked_for := f"{server.url}/?job={job}&period=1h")
    assert texts(browser, "#problem") == []
    sign_in(browser, make_token("mine", now=1))
    assert "expired at 1970" in texts(browser, "#problem")[0]
    for _ in ("first", "again, with the same token"):
        sign_in(browser, f" {mine} ")
        assert (browser.title, browser.current_url) == ("cacheserver: linux", asked_for)
        assert texts(browser, "#token span")[0].startswith(f"Project mine, token {id_of(mine)}, until")
        assert mine not in browser.page_source and browser.execute_script("return document.cookie") == ""
        first_tab = browser.current_window_handle
        browser.switch_to.new_window("tab")
        browser.get(server.url)
        sign_out(browser)
        browser.close()
        browser.switch_to.window(first_tab)
        browser.refresh()
        assert browser.title == "cacheserver: sign in"

    sign_in(browser, mine)
    key_file.write_bytes(SECRET + f"\nrevoked {id_of(mine)}".encode())
    wait_for(lambda: server.get("/", token=mine).status == 401)
    browser.refresh()
    assert texts(browser, "#problem") == [f"Token {id_of(mine)} is revoked."]


def test_a_stranger_sees_open_projects_and_every_error_leads_back(browser, start_server, key_file, tmp_path):
    (config := tmp_path / "config.toml").write_text("[projects.open]\nanonymous_read = true\n")
    server = start_server("--auth-key-file", key_file, "--config", config)
    for project in ("open", "mine", "secret"):
        compile_and_hit(server, f"{project}/cpu/main", hits=1, token=make_token(role="admin"))
    browser.get(server.url)
    assert (texts(browser, "#scopes .project"), texts(browser, "#token")) == (["open"], ["Sign in"])
    assert (find(browser, "#filters a"), "secret" in browser.page_source) == ([], False)
    assert "--project open --write main" in texts(browser, "#paste .note")[2]

    click(browser, "Sign in")
    sign_in(browser, make_token("mine"))
    wrong = {"?project=secret": 403, "?period=ever": 400, "?job=" + "0" * 16: 404, "status": 404}
    for address, status in (wrong | {"jobs/1/": 404, "api/v1/purge": 405, "metrics": 401}).items():
        browser.get(f"{server.url}/{address}")
        assert texts(browser, "#error h2") == [f"Error {status}"]
        click(browser, "Back to the status page")
        assert texts(browser, "#scopes .project") == ["mine"]
    browser.get(f"{server.url}/?project=secret")
    click(browser, "Change token")
    sign_in(browser, make_token(role="admin"))
    assert texts(browser, "#scopes .project") == ["secret"]
