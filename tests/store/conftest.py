import os
import socket
import uuid

import pytest
from seaweed import Seaweed
from store_rig import FolderStore, Keepers, S3Store


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as started:
        yield started


@pytest.fixture(autouse=True)
def _only_that_server(monkeypatch, server):
    for name in list(os.environ):
        if name.startswith(("KVACTOR_", "AWS_")):
            monkeypatch.delenv(name)
    for name, value in server.variables().items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def s3(server):
    return S3Store(server, uuid.uuid4().hex)


@pytest.fixture(params=["s3", "folder"])
def store(request, s3, tmp_path):
    return s3 if request.param == "s3" else FolderStore(tmp_path / "shared")


@pytest.fixture
def keepers(tmp_path):
    started = Keepers(tmp_path)
    yield started
    started.kill()


@pytest.fixture
def closed_port():
    """A port on loopback that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
