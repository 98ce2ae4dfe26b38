"""The commands and the configuration, with a store."""

import json
import pickle

from seaweed import BUCKET, KEY_ID, SECRET
from store_rig import Node, alone, run

import kvactor


def replay(url, tmp_path, *flags):
    """100 requests of 10 blocks, none of which comes twice, through a pool of 100."""
    trace = tmp_path / "trace.jsonl"
    lines = (json.dumps({"hash_ids": list(range(at, at + 10))}) for at in range(0, 1000, 10))
    trace.write_text("\n".join(lines))
    result = run("replay", trace, "--store", url, "--capacity-blocks", 100, "--json", *flags)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["wrong_blocks"] == 0
    return report, result.stderr


def store_finding(*flags):
    result = run("doctor", "--json", "--memory", "16MiB", *flags)
    assert SECRET not in result.stdout + result.stderr
    return next(each for each in json.loads(result.stdout)["checks"] if each["name"] == "store")


def test_a_second_replay_hits_all_that_the_first_has_saved(store, tmp_path):
    first, _ = replay(store.url, tmp_path)
    assert (first["hit_blocks"], first["flush_error"]) == (0, None)
    assert first["uploads"] == {"written": 1000, "dropped": 0, "failed": 0}
    for flags in ([], ["--nodes", 2]):
        again, _ = replay(store.url, tmp_path, *flags)
        assert again["hit_blocks"] == again["hits"]["store"] == 1000


def test_a_replay_reports_a_store_that_is_away(s3, tmp_path, monkeypatch, closed_port):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_port}")
    report, warnings = replay(s3.url, tmp_path)
    assert s3.url in report["flush_error"]
    assert "the last flush has failed" in warnings


def test_the_doctor_tries_the_store_and_leaves_nothing(store):
    assert store_finding("--store", store.url)["verdict"] == "ok"
    with alone(store) as writer:
        writer.save([1])
        writer.flush()
    assert store.url in store_finding("--store", store.url)["detail"]
    assert store.sizes("kvactor-2/probes") == {}


def test_the_doctor_names_a_mistake(s3, monkeypatch):
    assert "NoSuchBucket" in store_finding("--store", "s3://missing")["detail"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET + "-mistyped")
    finding = store_finding("--store", s3.url)
    assert finding["verdict"] == "failed"
    assert "SignatureDoesNotMatch" in finding["detail"]


def test_a_kvbm_file_configures_the_store_and_its_keys_are_never_printed(
    server, tmp_path, monkeypatch
):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    file = tmp_path / "kvbm.toml"
    file.write_text(
        f'[nixl.backends.OBJ]\nbucket = "{BUCKET}"\nscheme = "http"\n'
        f'endpoint_override = "{server.endpoint.removeprefix("http://")}"\n'
        f'access_key = "{KEY_ID}"\nsecret_key = "{SECRET}"\n'
    )
    assert store_finding("--config", file)["verdict"] == "ok"
    config = kvactor.effective_config(file=file)
    tables = pickle.loads(pickle.dumps({name: config[name] for name in ("store", "backends")}))
    with Node(**tables) as node:
        node.save([1])
        node.flush()
        metrics = node.runtime.metrics()
    assert 'kvactor_uploads_total{result="written"} 1\n' in metrics
    assert "kvactor_store_usable 1\n" in metrics
    printed = run("config", file).stdout
    assert 'secret_key = "<hidden>"' in printed
    for text in (
        printed,
        run("config", "--json", file).stdout,
        repr(config),
        json.dumps(config),
        metrics,
    ):
        assert SECRET not in text
