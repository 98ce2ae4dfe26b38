"""Keeps the run off the network. It imports no library, since it must run before any thread."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

_CLONE_NEWUSER = 0x1000_0000
_CLONE_NEWNET = 0x4000_0000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LMCACHE_REQUEST_TELEMETRY_TYPE": "noop",
    "LMCACHE_TRACK_USAGE": "false",
    "MC_STORE_CLIENT_METRIC": "0",
    "NIXL_TELEMETRY_ENABLE": "n",
    "OTEL_SDK_DISABLED": "true",
}
# A setting of the user's could point a system at a real cluster, or change the contest.
_SETTINGS = ("KVACTOR_", "LMCACHE_", "MC_", "MOONCAKE_", "NIXL_", "OTEL_", "UCX_")


def worker_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
    path = [str(Path(__file__).parents[1]), *filter(None, [kept.get("PYTHONPATH")])]
    # numpy's idle BLAS threads spin for a while after they start.
    return kept | NO_TELEMETRY | {"PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"}


def has_only_loopback() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def enter_private_network() -> bool:
    """Moves this process into a network namespace with nothing but loopback, if it may."""
    unshare = ctypes.CDLL(None).unshare
    user, group = os.geteuid(), os.getegid()
    if unshare(_CLONE_NEWNET) != 0:
        if not _may_configure_as_user() or unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
            return False
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _raise_loopback()
    return True


def _raise_loopback() -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _may_configure_as_user() -> bool:
    """AppArmor may grant a namespace without rights. There is no way back, so a child tries."""
    child = os.fork()
    if child == 0:
        try:
            if ctypes.CDLL(None).unshare(_CLONE_NEWUSER | _CLONE_NEWNET) == 0:
                _raise_loopback()
                os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0
