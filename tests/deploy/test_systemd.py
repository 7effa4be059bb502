import re
import subprocess

from cacheserver.settings.sources import load
from testbed.tools import SCRIPTS, tool
from tests.deploy.support import DEPLOY, replaced

UNIT = (DEPLOY / "systemd/cacheserver.service").read_text()


def test_systemd_has_no_complaint(tmp_path):
    unit = tmp_path / "cacheserver.service"
    unit.write_text(replaced(UNIT, {"/opt/cacheserver/bin": SCRIPTS}))
    done = subprocess.run(
        [tool("systemd-analyze"), "verify", "--man=no", unit], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert unit.name not in done.stderr


def test_the_unit_waits_for_the_drain_of_its_config_file():
    settings = load({}, {}, DEPLOY / "systemd/cacheserver.toml")
    assert settings.auth_key_file
    assert int(re.search(r"TimeoutStopSec=(\d+)", UNIT)[1]) > settings.shutdown_delay + settings.drain_timeout
