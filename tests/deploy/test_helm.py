import subprocess
from pathlib import Path

import pytest
import yaml

from cacheserver import __version__
from cacheserver.settings.server import DECLARATIONS
from cacheserver.settings.sources import load, variable
from testbed.tools import tool
from tests.deploy.support import DEPLOY, run

CHART = DEPLOY / "helm/cacheserver"
RULES = DEPLOY / "monitoring/rules.yml"
LEAST = (
    "--set",
    "image.repository=registry.example/cacheserver,auth.existingSecret=key,s3.url=s3://bucket/ci",
)
MOST = (
    *LEAST,
    *(
        "--set",
        "ingress.enabled=true,ingress.host=cache.example,ingress.tlsSecret=tls,ingress.className=traefik",
    ),
    *("--set", "monitoring.enabled=true,monitoring.tokenSecret=metrics,monitoring.labels.release=prometheus"),
    *(
        "--set",
        "s3.endpoint=http://127.0.0.1:9000,s3.existingSecret=s3,serviceAccount.annotations.role=cache",
    ),
    *(
        "--set",
        "image.tag=7,image.pullSecrets={pull},extraEnv[0].name=A,extraEnv[0].value=b,podLabels.team=ci",
    ),
    *("--set", "drainTimeout=300,persistence.size=1Ti", "--set-file", f"monitoring.rules={RULES}"),
)


def render(*arguments):
    documents = yaml.safe_load_all(run(tool("helm"), "template", "cacheserver", CHART, *arguments))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents if each}


def pod(objects):
    return objects["StatefulSet", "cacheserver"]["spec"]["template"]


def settings(objects, config=None):
    """What the server makes of the pod's environment."""
    environment = {each["name"]: each["value"] for each in pod(objects)["spec"]["containers"][0]["env"]}
    ours = {name for name in environment if name.startswith("CACHESERVER_")}
    assert ours <= set(map(variable, [*DECLARATIONS, "config"]))
    return load({}, environment, config)


@pytest.mark.parametrize("values", [LEAST, MOST], ids=["least", "most"])
def test_lint(values):
    assert "0 chart(s) failed" in run(tool("helm"), "lint", "--strict", CHART, *values)


def test_the_default_image_is_this_version():
    assert (
        pod(render(*LEAST))["spec"]["containers"][0]["image"] == f"registry.example/cacheserver:{__version__}"
    )


def test_the_server_reads_what_the_chart_sets():
    objects = render(*MOST)
    found, spec = settings(objects), pod(objects)["spec"]
    assert (found.drain_timeout, found.allow_open, found.s3_endpoint) == (300, False, "http://127.0.0.1:9000")
    assert found.disk_size == pytest.approx(0.9 * 2**40)
    assert spec["terminationGracePeriodSeconds"] > found.shutdown_delay + found.drain_timeout
    mounts = {each["name"]: Path(each["mountPath"]) for each in spec["containers"][0]["volumeMounts"]}
    [secret] = [volume["secret"] for volume in spec["volumes"] if volume["name"] == "auth"]
    assert found.auth_key_file == mounts["auth"] / secret["items"][0]["path"]


def test_the_config_file_arrives_unchanged(tmp_path):
    text = '# {{ not a template }} ü\ns3_ttl = "7d"\n[projects."a.b"]\ndefault_branch = "master"\n'
    config = tmp_path / "cacheserver.toml"
    config.write_text(text)
    objects = render(*LEAST, "--set-file", f"config={config}")
    assert objects["ConfigMap", "cacheserver"]["data"] == {"cacheserver.toml": text}
    assert settings(objects, config).s3_ttl == 7 * 86400
    assert pod(objects)["metadata"]["annotations"] != pod(render(*LEAST))["metadata"]["annotations"]


def test_the_objects_find_each_other():
    objects = render(*MOST)
    labels = pod(objects)["metadata"]["labels"].items()
    services = {name: each for (kind, name), each in objects.items() if kind == "Service"}
    assert all(service["spec"]["selector"].items() <= labels for service in services.values())
    assert objects["PodDisruptionBudget", "cacheserver"]["spec"]["selector"]["matchLabels"].items() <= labels
    assert objects["ServiceAccount", pod(objects)["spec"]["serviceAccountName"]]["metadata"]["annotations"]

    monitor = objects["ServiceMonitor", "cacheserver"]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    [scraped] = [
        each["metadata"] for each in services.values() if wanted <= each["metadata"]["labels"].items()
    ]
    assert scraped["labels"][monitor["jobLabel"]] == "cacheserver"
    assert objects["PrometheusRule", "cacheserver"]["spec"] == yaml.safe_load(RULES.read_text())

    ingress = objects["Ingress", "cacheserver"]["spec"]
    assert ingress["tls"] == [{"hosts": ["cache.example"], "secretName": "tls"}]
    assert ingress["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] in services


def test_one_open_replica_needs_no_bucket_and_no_secret():
    values = (
        "image.repository=image,auth.allowOpen=true,replicas=1,ingress.enabled=true,ingress.host=a.example"
    )
    found = settings(render("--set", values))
    assert found.allowed_hosts == ("a.example",)
    assert (found.allow_open, found.auth_key_file, found.s3_url) == (True, None, None)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("image.repository=", "image.repository"),
        ("auth.existingSecret=", "auth.allowOpen"),
        ("s3.url=", "replicas=1"),
        ("persistence.size=1.5Ti", "diskSize"),
        ("drainTimeout=2m", "seconds"),
        ("ingress.enabled=true", "ingress.host"),
        ("monitoring.enabled=true", "monitoring.tokenSecret"),
    ],
)
def test_values_that_cannot_work_are_refused(change, named):
    done = subprocess.run(
        [tool("helm"), "template", CHART, *LEAST, "--set", change], capture_output=True, text=True
    )
    assert done.returncode != 0
    assert named in done.stderr


@pytest.mark.parametrize(("name", "limits"), [("traefik", []), ("nginx", ["2g"])])
def test_only_an_nginx_ingress_gets_its_body_limit_raised(name, limits):
    ingress = render(*MOST, "--set", f"ingress.className={name}")["Ingress", "cacheserver"]
    assert list(ingress["metadata"]["annotations"].values()) == limits
