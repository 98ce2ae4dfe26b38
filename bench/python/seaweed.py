"""A real S3 server on loopback, SeaweedFS, for the store's tests and its benchmark."""

import contextlib
import json
import os
import re
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from typing import Self

from rivals.processes import LOOPBACK, flags, wait_until

BUCKET = "kvactor"
KEY_ID = "kvactor-test"
SECRET = "hush-this-is-the-secret"

_SERVICES = ("master", "volume", "filer", "s3")
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _free_ports(names: list[str]) -> dict[str, int]:
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in names]
        return {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}


def _ask(url: str, method: str = "GET", body: bytes | None = None) -> bytes:
    headers = {"Accept": "application/json", "Content-Type": "application/octet-stream"}
    with _WITHOUT_PROXY.open(
        urllib.request.Request(url, body, headers, method=method), None, 60
    ) as got:
        return bytes(got.read())


class Seaweed:
    """Runs `weed` from PATH, with its data in `folder`, and with one bucket.

    Its objects are read and changed through its filer, and so apart from kvactor's own client.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        self._ports = _free_ports([*names, "metricsPort"])
        self.endpoint = self._url("s3.port")
        self._files = f"{self._url('filer.port')}/buckets/{BUCKET}"
        self._process: subprocess.Popen[bytes] | None = None
        keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {"name": "kvactor", "credentials": keys, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    def start(self) -> None:
        """After `kill`, it has the same ports and the same data."""
        options = self._ports | {
            "ip": LOOPBACK,
            "ip.bind": LOOPBACK,
            "dir": self._folder,
            "filer.localSocket": "filer.sock",
            "master.electionTimeout": "500ms",
            "master.heartbeatInterval": "100ms",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 16384,
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
            "volume.max": 8,
            "volume.minFreeSpace": "100MiB",
        }
        # It ends with the thread that starts it, and reads none of the user's settings.
        command = ["setpriv", "--pdeathsig", "KILL", "weed", "server", *flags(**options)]
        variables = {"PATH": os.environ["PATH"], "HOME": str(self._folder)}
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                command, cwd=self._folder, env=variables, stdout=log, stderr=log
            )
        wait_until(self._is_ready, "SeaweedFS", 0.1)

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            # It makes these itself, and has no flag for their place.
            for service in _SERVICES:
                port = self._ports[f"{service}.port.grpc"]
                Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def variables(self) -> dict[str, str]:
        """All the AWS variables that a client should have. They lead nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def curl(self) -> list[str]:
        """The start of a command that signs its requests."""
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
        unsigned_body = ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        quiet = ["--no-progress-meter", "--fail", "--noproxy", "*", "--max-time", "100"]
        return ["curl", "--disable", *quiet, *signing, *unsigned_body]

    def sizes(self, folder: str) -> dict[str, int]:
        """Of the objects that lie directly in the folder, by their keys."""
        try:
            entries = json.loads(_ask(f"{self._files}/{folder}/?limit=100000"))["Entries"] or []
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return {}
        return {f"{folder}/{Path(each['FullPath']).name}": each["FileSize"] for each in entries}

    def read(self, key: str) -> bytes:
        return _ask(f"{self._files}/{key}")

    def write(self, key: str, content: bytes) -> None:
        _ask(f"{self._files}/{key}", "PUT", content)

    def requests(self, kind: str) -> int:
        """How many of "GET", "PUT", "LIST" or "DELETE" it has answered, by its own count."""
        metrics = _ask(f"{self._url('metricsPort')}/metrics").decode()
        line = rf'^SeaweedFS_s3_request_total{{.*type="{kind}".*}} (\S+)$'
        return round(sum(map(float, re.findall(line, metrics, re.M))))

    def _url(self, port: str) -> str:
        return f"http://{LOOPBACK}:{self._ports[port]}"

    def _is_ready(self) -> bool:
        if self._process is None or self._process.poll() is not None:
            log = (self._folder / "log").read_text(errors="replace")
            raise RuntimeError(f"SeaweedFS has ended:\n{log[-3000:]}")
        put = [*self.curl(), "--request", "PUT"]
        # This one fails if the bucket is there already.
        subprocess.run([*put, f"{self.endpoint}/{BUCKET}"], capture_output=True)
        probe = [*put, "--data-binary", "x" * 4096, f"{self.endpoint}/{BUCKET}/ready"]
        # A new server takes one write, and then holds the others back for about 13 seconds.
        return all(subprocess.run(probe, capture_output=True).returncode == 0 for _ in range(3))
