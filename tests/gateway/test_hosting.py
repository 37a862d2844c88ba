"""The files in hosting/, and PgBouncer, each with the real program."""

import io
import os
import shutil
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.deployments import FACES, Running, free_ports, until
from tests.devices import Device, problem
from tests.photos import finger
from veilmatch import Client
from veilmatch.gateway.serving import run_gateway
from veilmatch.gateway.turns import BODY_BYTES

HOSTING = Path(__file__).parents[2] / "hosting"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


@contextmanager
def listening(port, *command):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command) as process:
        try:
            assert until(is_open)
            yield
        finally:
            process.terminate()


def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for unit in HOSTING.glob("*.service"):
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/veilmatch/bin", str(Path(sys.executable).parent))
        )
    units = list(tmp_path.glob("*.service"))
    done = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert (len(units), done.returncode, "veilmatch" in done.stdout + done.stderr) == (3, 0, False), done.stderr


def test_nginx_passes_on_a_large_photo_without_writing_it_to_disk(deployment, client, name, tmp_path):
    port, behind = free_ports()
    site = (HOSTING / "nginx.conf").read_text().replace("/etc/ssl/veilmatch", str(deployment.folder / "server"))
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":7463", f":{behind}")
    folders = "".join(f"{each}_temp_path {each};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    start = "daemon off; master_process off; pid pid; events {}"
    (tmp_path / "nginx.conf").write_text(f"{start} http {{ access_log off; {folders}\n{site}}}")
    client.create_collection(name, extractor="wld-aligned", threshold=0.8)
    trust = ssl.create_default_context(cafile=deployment.profile / "server.crt")
    door = Device(
        f"https://127.0.0.1:{port}", client.issue_api_key(name, rights=["enroll", "verify"]), name, verify=trust
    )
    finger(0, 0).save(file := io.BytesIO(), "PNG")
    photo, ann = file.getvalue() + bytes(5_000_000), {"Veilmatch-Subject": "ann"}

    with door.http, listening(port, program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"):
        assert door.refusal("revoke", subject="ann")[:2] == (503, "UNAVAILABLE")
        (tmp_path / "client_body").rmdir()  # A body that nginx wrote there would now fail.
        with run_gateway(client, f"127.0.0.1:{behind}"):
            assert door.http.post("enroll", data={"subject": "ann"}, files={"photo": photo}).json()["templates"] == 1
            assert door.http.post("verify", content=photo, headers=ann).json()["accepted"]
            assert problem(door.http.post("verify", content=photo + bytes(BODY_BYTES), headers=ann))[0] == 413


def test_both_services_work_behind_pgbouncer_in_transaction_mode(new_postgres, tmp_path):
    urls, (port, _) = [sa.make_url(new_postgres()) for _ in range(2)], free_ports()
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={urls[0].host} port={urls[0].port or 5432} user={urls[0].username}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
    )
    server, keyholder = (each.set(host="127.0.0.1", port=port).render_as_string() for each in urls)
    as_root = ["--user", "nobody"] * (os.geteuid() == 0)
    with (
        listening(port, program("pgbouncer"), "--quiet", *as_root, tmp_path / "pgbouncer.ini"),
        Running(tmp_path, database=server, keyholder_database=keyholder) as running,
        Client.from_profile(running.profile) as client,
        ThreadPoolExecutor(8) as threads,
    ):
        staff, people = client.create_collection("staff", dimension=8, threshold=0.99), range(8)
        list(threads.map(lambda each: staff.enroll(str(each), FACES[each]), people))
        assert all(threads.map(lambda each: staff.verify(str(each), FACES[each]), [*people] * 15))
        staff.revoke("0")
        staff.compact()
        assert [staff.identify(FACES[each]).subjects for each in (0, 1)] == [[], ["1"]]
