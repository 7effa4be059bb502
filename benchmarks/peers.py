"""nginx as a WebDAV cache, and what a process has cost."""

import getpass
import re
from pathlib import Path

from testbed.processes import Process, answers, free_port
from testbed.tools import tool

MIB = 1 << 20

_CONFIG = """
daemon off; master_process off; user {user}; pid {root}/pid; error_log stderr crit;
events {{ worker_connections 4096; }}
http {{
    access_log off; sendfile on; keepalive_requests 100000000; client_max_body_size 0;
    client_body_temp_path {root}/body; proxy_temp_path {root}/body; fastcgi_temp_path {root}/body;
    uwsgi_temp_path {root}/body; scgi_temp_path {root}/body;
    server {{
        listen 127.0.0.1:{port} backlog=4096; root {root}/data;
        location = /ready {{ return 200; }}
        location / {{ dav_methods PUT DELETE; create_full_put_path on; }}
    }}
}}
"""


class Nginx(Process):
    """One worker, which is the process itself."""

    def start(self):
        self.port = free_port()
        config = self.directory / "nginx.conf"
        config.write_text(_CONFIG.format(root=self.directory, port=self.port, user=getpass.getuser()))
        self.launch([tool("nginx"), "-e", "stderr", "-c", config])
        self.wait_until(lambda: answers(self.port, "/ready"))
        return self


def cpu_seconds(server: Process) -> float:
    """User and system time, over all threads."""
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def memory(server: Process, field: str = "VmRSS") -> float:
    """In MiB. VmHWM is the peak."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024
