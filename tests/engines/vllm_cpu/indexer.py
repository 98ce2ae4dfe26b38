"""The indexer of NVIDIA Dynamo's router. It listens on every interface, so it gets a network
namespace, in which this file also runs as a program and passes queries on from its input."""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request

PORT = 8090


class Indexer:
    def __init__(self, block_tokens, endpoints):
        """The replicas are numbered from 1 on. Their endpoints must be Unix sockets."""
        workers = ",".join(f"{n}={endpoint}" for n, endpoint in enumerate(endpoints, 1))
        command = ["unshare", "--map-root-user", "--net", os.environ["ROUTER_PYTHON"], __file__]
        command += ["--block-size", str(block_tokens), "--workers", workers]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, text=True, **pipes)

    def credits(self, tokens):
        """By replica: the tokens that it has in its GPU, with its CPU tier, and with its disk."""
        print(json.dumps(tokens), file=self._process.stdin, flush=True)
        instances = json.loads(self._process.stdout.readline())["instances"]
        tiers = {int(n): (each["gpu"], each["cpu"], each["disk"]) for n, each in instances.items()}
        return {replica: tokens for replica, tokens in tiers.items() if any(tokens)}

    def comes_to(self, tokens, expected):
        """Events take their time. Gives the credits once they are as expected, or in the end."""
        end = time.monotonic() + 60
        while (found := self.credits(tokens)) != expected and time.monotonic() < end:
            time.sleep(0.05)
        return found

    def stop(self):
        self._process.communicate()


def query(indexer, tokens):
    body = json.dumps({"token_ids": tokens, "model_name": "default"}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{PORT}/query", body, {"Content-Type": "application/json"}
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while True:
        try:
            return without_proxy.open(request).read().decode()
        except urllib.error.URLError as error:
            if not isinstance(error.reason, ConnectionRefusedError) or indexer.poll() is not None:
                raise
            time.sleep(0.05)


def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    command = [sys.executable, "-m", "dynamo.indexer", "--port", str(PORT), *sys.argv[1:]]
    indexer = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    try:
        for line in sys.stdin:
            print(query(indexer, json.loads(line)), flush=True)
    finally:
        indexer.kill()


if __name__ == "__main__":
    main()
