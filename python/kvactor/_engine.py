"""What the plug-ins for serving engines share: the configuration of their nodes."""

import contextlib
import functools
import hashlib
import json
import os
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ._errors import Code, Error, InvalidInput, invalid
from ._runtime import Runtime, effective_config

Config: TypeAlias = dict[str, dict[str, Any]]

_PROBE_JOIN = "2s"


def engine_config(given: Mapping[str, Any], engine: str, *, is_one_run: bool = False) -> Config:
    """Builds an engine's configuration from `given`, which has tables and may name a `file`.

    If no cluster is configured, one is named after `engine`. Set `is_one_run` if `engine` is new at
    each start, so that no records are kept for that cluster.
    """
    tables = {name: table for name, table in given.items() if name not in ("file", "revision")}
    prefix = "one-run-" if is_one_run else "engine-"
    name = prefix + hashlib.sha256(engine.encode()).hexdigest()[:16]
    # Keys such as cluster.folder are refused until there is a cluster. Any other fault is raised
    # again below.
    with contextlib.suppress(InvalidInput):
        config = effective_config(tables, file=given.get("file"))
        if config.get("cluster"):
            return config
    cluster = tables.get("cluster") or {}
    tables["cluster"] = {"name": name, **cluster} if isinstance(cluster, Mapping) else cluster
    return effective_config(tables, file=given.get("file"))


def disk_folders(config: Config) -> list[str]:
    """The folders of an effective configuration's `disk.path`, which is one or a list."""
    path = config.get("disk", {}).get("path", [])
    return [path] if isinstance(path, str) else list(path)


def check_paths(config: Config) -> None:
    """Finds the mistakes in paths without starting a runtime, and changes nothing."""
    for folder in disk_folders(config):
        path = Path(folder).absolute()
        there = next(step for step in (path, *path.parents) if os.path.exists(step))
        fault = ""
        if not there.is_dir():
            fault = "is no folder"
        # A file system that has turned read-only is a failing disk, and no mistake.
        elif not os.access(there, os.W_OK) and not os.statvfs(there).f_flag & os.ST_RDONLY:
            fault = "cannot be written by this user"
        if fault:
            raise invalid(f'disk.path "{folder}": {there} {fault}', Code.INVALID_CONFIG)
    if credential := config["cluster"].get("credential"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(credential, password="")
        except OSError as error:
            message = f'cluster.credential "{credential}" gives no key and certificate: {error}'
            raise invalid(message, Code.INVALID_CONFIG) from None
    if credential := config["cluster"].get("etcd_credential"):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(credential)
        except OSError as error:
            message = f'cluster.etcd_credential "{credential}" gives no certificate: {error}'
            raise invalid(message, Code.INVALID_CONFIG) from None


def check_memory(config: Config) -> None:
    """Refuses a pool larger than the host's memory, which a `Node` would retry for ever."""
    size_bytes = config["memory"]["size"]
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size_bytes > host_bytes:
        message = f"memory.size is {size_bytes >> 20} MiB, and this host has {host_bytes >> 20} MiB"
        raise invalid(message, Code.INVALID_CONFIG)


def check_credential(config: Config) -> None:
    """Raises if the leader or etcd refuses a credential, but not if they do not answer."""
    cluster = config["cluster"]
    has_address = cluster.get("leader") or cluster.get("etcd")
    if has_address and (cluster.get("credential") or cluster.get("etcd_credential")):
        own = scheduler_config(config)
        # With an address of its own, this probe might become the leader.
        own["cluster"].pop("listen", None)
        own["cluster"]["without_leader"] = "fail"
        own["timeouts"] = {**own["timeouts"], "join": _PROBE_JOIN}
        _join_once(json.dumps(own))


@functools.cache  # An engine checks its configuration again for each copy that it makes.
def _join_once(config: str) -> None:
    try:
        Runtime(json.loads(config), standalone=True).close()
    except Error as error:
        if error.code is Code.BAD_CREDENTIAL:
            key = "etcd_credential" if "etcd_credential" in error.message else "credential"
            raise invalid(f"cluster.{key}: {error.message}", Code.INVALID_CONFIG) from None


def rank_config(config: Config, rank: str) -> Config:
    """Each rank has the configured pool, and its own folder under each of the disk tier's."""
    own = dict(config)
    if disk := config.get("disk"):
        folders = [os.path.join(folder, rank) for folder in disk_folders(config)]
        own["disk"] = {**disk, "path": folders if len(folders) > 1 else folders[0]}
    return own


def without_store(config: Config) -> Config:
    """Without the OBJ backend too, which can turn the store on."""
    own = {name: table for name, table in config.items() if name != "store"}
    if backends := own.get("backends"):
        own["backends"] = {name: each for name, each in backends.items() if name != "OBJ"}
    return own


def scheduler_config(config: Config) -> Config:
    """The scheduler only matches, so its node has no pool, no disk and no store."""
    own = {name: table for name, table in without_store(config).items() if name != "disk"}
    own["memory"] = {"size": 0}
    own["cluster"] = {**config["cluster"], "staging": "16MiB"}
    return own
