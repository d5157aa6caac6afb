"""Stock nginx, in a namespace."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from enclavegw.installation import Installation
from enclavegw.processes import Launch, stop, wait_until
from enclavegw_lab.certificate import write_self_signed
from enclavegw_lab.namespaces import Namespace
from enclavegw_lab.processes import find_or_unpack, start_logged

CONFIGURATION = """\
daemon off; master_process {master}; pid nginx.pid; user root;
events {{ worker_connections 1024; }}
http {{
    access_log access.log combined buffer=64k flush=100ms; keepalive_requests 1000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ {listen} root .; }}
}}
"""
TLS = "listen 443 ssl; ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate server.pem; ssl_certificate_key server.pem;"
SERVER_NAMES = ("intranet.example", "blocked.example")


class Nginx(ExitStack):
    """It serves the files in `folder`. Port 443 has TLS, with the certificate `server.pem` there."""

    def __init__(self, installation: Installation, namespace: Namespace, *ports: int) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="nginx-")))
        listen = "".join(TLS if one == 443 else f"listen {one};" for one in ports)
        (self.folder / "nginx.conf").write_text(CONFIGURATION.format(listen=listen, master="off"))
        if 443 in ports:
            write_self_signed(self.folder / "server.pem", *SERVER_NAMES)
        nginx = find_or_unpack(installation, "nginx", "/usr/sbin/nginx", self.folder)
        launch = Launch([nginx, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"], os.environ)
        self.callback(stop, start_logged(launch, self.folder, namespace.wrapper))
        wait_until(
            lambda: namespace.run(f"ss --no-header --listening --tcp sport = {ports[-1]}"), "nginx to listen"
        )

    def client_addresses(self) -> list[str]:
        return [line.split()[0] for line in (self.folder / "access.log").read_text().splitlines()]
