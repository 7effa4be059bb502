"""The shipped nginx configuration sends one project's sharing jobs to one replica, from any runner."""

import http.client
import json

from cacheclient.context.options import Options
from cacheclient.context.origin import find_origin
from cacheclient.server.credentials import take_credentials
from cacheclient.server.session import Session
from cacheserver.protocol.claims import BUSY, YOURS
from tests.deploy.test_restarts import Nginx


def test_runners_at_different_addresses_see_each_other_s_claims(tmp_path, start_server):
    with Nginx(tmp_path / "nginx", start_server(), start_server()) as nginx:
        options = Options(server=nginx.url, project="p", branch="refs/heads/main", share_work=True)
        headers = Session(options, find_origin(options, {}), take_credentials(None, {})).pool.headers

        def take(name, runner, headers):
            connection = http.client.HTTPConnection(
                "127.0.0.1", nginx.port, source_address=(f"127.0.0.{runner}", 0)
            )
            connection.request(
                "POST", "/api/v1/claims/p/cpu/main", json.dumps({"job": str(runner), "take": [name]}), headers
            )
            with connection.getresponse() as reply:
                state = json.load(reply)[name]
            connection.close()
            return state

        assert [take("a", runner, headers) for runner in range(1, 25)] == [YOURS] + [BUSY] * 23
        assert [take("b", runner, {}) for runner in range(1, 25)].count(YOURS) == 2
