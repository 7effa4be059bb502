import re

import pytest
import yaml
from prometheus_client import generate_latest

from cacheserver.telemetry.metrics import Metrics
from testbed.tools import ROOT, tool
from tests.deploy.support import DEPLOY, run

FOLDER = DEPLOY / "monitoring"
RULES = [
    rule for group in yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"] for rule in group["rules"]
]


@pytest.mark.parametrize(("verb", "file"), [("check", "rules.yml"), ("test", "rules-test.yml")])
def test_promtool(verb, file):
    assert "SUCCESS" in run(tool("promtool"), verb, "rules", FOLDER / file)


def test_the_rules_name_only_metrics_and_causes_that_a_new_server_has():
    exposed = generate_latest(Metrics().registry).decode()
    expressions = " ".join(rule["expr"] for rule in RULES)
    assert set(re.findall(r"(?<!:)cacheserver_\w+", expressions)) <= set(re.findall(r"TYPE (\w+)", exposed))
    causes = "|".join(re.findall(r'cause=~"(.*?)"', expressions)).split("|")
    assert set(causes) <= set(re.findall(r'cause="(\w+)"', exposed))


@pytest.mark.parametrize("rule", [rule for rule in RULES if "alert" in rule], ids=lambda rule: rule["alert"])
def test_each_alert_is_explained_and_tested(rule):
    assert rule["annotations"]["description"]
    assert rule["alert"] in (ROOT / "docs/monitoring.md").read_text()
    assert rule["alert"] in (FOLDER / "rules-test.yml").read_text()
