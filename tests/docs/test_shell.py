"""The shell snippets. Each command goes to the check for its program, and one without fails.

A command that is cheap and harmless is run. Of the others, the flags and names must exist.
"""

import functools
import http.client
import json
import re
import subprocess
from urllib.parse import urlsplit

import pages
import pytest
import shell
from sandbox import BUILD, PROGRAM, TIMEOUT

OTHERS_VARIABLES = ("CMAKE_BUILD_PARALLEL_LEVEL", "PKG_CONFIG_PATH")
# SGLang takes this out of the extra config, so the backend never sees it.
SGLANGS_KEYS = ("hicache_storage_pass_prefix_keys",)
TABLES = ("memory", "disk", "store", "cluster", "timeouts", "limits", "copy", "backends")


@functools.cache
def help_of(*words):
    result = subprocess.run([*words, "--help"], capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@functools.cache
def text_of(*patterns):
    paths = [path for pattern in patterns for path in pages.ROOT.glob(pattern)]
    assert paths, f"there is no {patterns}"
    return "\n".join(path.read_text() for path in paths)


def has_word(text, word):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None


def check_flags(arguments, known):
    flags = [word.partition("=")[0] for word in arguments if re.match(r"--?[a-zA-Z]", word)]
    assert [flag for flag in flags if not has_word(known, flag)] == []


def check_name(arguments, known):
    """The first argument, unless it is a flag or a placeholder in capitals."""
    if arguments and re.match("[a-z]", arguments[0]):
        assert has_word(known, arguments[0]), f"there is no {arguments[0]}"


def value_of(flag, arguments):
    return arguments[arguments.index(flag) + 1]


def kvactor(arguments, box):
    name, *rest = arguments
    check_name(arguments, help_of(PROGRAM))
    check_flags(rest, help_of(PROGRAM, name))
    if name == "bench":
        check_name(rest, help_of(PROGRAM, name))
    elif "--etcd" in rest:
        pass  # tests/processes runs that.
    elif name == "serve":
        with box.serving(*box.localised(rest)):
            pass
    elif name == "status":
        rest = box.localised([word for word in rest if word != "--watch"])
        cluster = [word for word in rest if word != "--json"] or ["--name", "default"]
        with box.serving(
            "--memory", "64MiB", *(w.replace("--leader", "--listen") for w in cluster)
        ):
            box.kvactor(name, *(rest or cluster))
    else:
        box.kvactor(name, *box.localised(rest), stdin=box.trace)


def dev(arguments, _box):
    name, *rest = arguments
    usage = help_of(pages.ROOT / "dev")
    assert re.search(rf"^  {name}\b", usage, re.M), f"./dev has no {name}"
    known = usage + text_of("dev", "scripts/*.sh")
    if name in ("bench", "demo", "gpu"):
        known += help_of(PROGRAM, "demo" if name == "demo" else "bench") + text_of("bench/**/*.py")
    elif name in ("sim", "soak"):
        known += text_of(f"tests/{name}/*.cpp", f"tests/{name}/*.sh")
    elif name == "test":
        known += help_of("ctest")
        if "-R" in rest:
            tests = "".join(path.read_text() for path in BUILD.glob("**/CTestTestfile.cmake"))
            assert re.search(rf"add_test\(\S*{value_of('-R', rest)}", tests)
    check_name(rest, known)
    check_flags(rest, known)


def example(name, arguments):
    assert (BUILD / "bin" / f"example_{name}").exists()
    assert all(f'"{word}"' in text_of(f"examples/{name}.cpp") for word in arguments)


def check_plug_in(module, class_name, config, box):
    """tests/engines has the engines load these. Here they need only exist."""
    assert f'"{class_name}"' in text_of(f"python/{module.replace('.', '/')}/__init__.py")
    tables = {name: value for name, value in config.items() if isinstance(value, dict)}
    box.check_configuration(json.dumps(tables))


def vllm(arguments, box):
    config = json.loads(value_of("--kv-transfer-config", arguments))
    assert all(f"{key}=" in text_of("tests/engines/vllm/vllm_rig.py") for key in config)
    extra = config["kv_connector_extra_config"]
    if config["kv_connector"] == "OffloadingConnector":
        (tier,) = extra["secondary_tiers"]
        check_plug_in(tier["module_path"], tier["type"], tier, box)
    else:
        check_plug_in(config["kv_connector_module_path"], config["kv_connector"], extra, box)


def python(arguments, box):
    if arguments[:2] == ["-m", "sglang.launch_server"]:
        config = json.loads(value_of("--hicache-storage-backend-extra-config", arguments))
        tested = text_of("tests/engines/sglang/*.py")
        ours = config.keys() - {*TABLES, *SGLANGS_KEYS}
        assert [key for key in ours if not has_word(tested, key)] == []
        check_plug_in(config["module_path"], config["class_name"], config, box)
    else:
        check_flags(arguments[1:], text_of(arguments[0]))


def curl(arguments, box):
    def post(path, body):
        connection.request("POST", path, body, dict([value_of("-H", arguments).split(": ")]))
        assert json.load(connection.getresponse())["header"]["status"]["code"] == "OK"

    body = value_of("-d", arguments)
    instance = {
        "instance_id": json.loads(body)["instance_id"],
        "instance_group": "default",
        "block_size": 2,
        "location_spec_infos": [{"name": "tp0", "size": 64}],
        "model_deployment": {"model_name": "m", "dtype": "bf16", "tp_size": 1},
    }
    with box.serving("--http", "127.0.0.1:0", "--memory", "64MiB", "--json") as ready:
        connection = http.client.HTTPConnection(json.loads(ready)["http"], timeout=TIMEOUT)
        post("/api/registerInstance", json.dumps(instance))
        post(urlsplit(f"//{arguments[0]}").path, body)
        connection.close()


def jq(arguments, box):
    files = [word for word in arguments if word.endswith(".json")]
    events = 0
    for file in files:
        box.kvactor("replay", "trace.jsonl", "--capacity-blocks", "10", "--trace", file)
        events += len(json.loads((box.folder / file).read_text())["traceEvents"])
    assert len(json.loads(box.run("jq", *arguments).stdout)["traceEvents"]) == events > 0


def apt_get(arguments, _box):
    assert arguments[0] == "install"
    if arguments[1].endswith(".deb"):
        assert arguments[1].removeprefix("./") in text_of("dev")
    else:
        listed = re.search(r"^build_packages=\(([^)]*)", text_of("scripts/common.sh"), re.M)[1]
        # pip brings its own CMake and Ninja, and needs git for a URL.
        expected = {*listed.split(), "git", "python3-dev"} - {"ccache", "cmake", "ninja-build"}
        assert set(arguments[1:]) == expected


def pip(arguments, _box):
    """tests/wheel runs both kinds."""
    action, source = arguments
    assert action == "install"
    assert source.startswith("git+") or source in text_of("scripts/wheel.sh")


def pkg_config(arguments, box):
    box.run("pkg-config", *arguments, variables={"PKG_CONFIG_PATH": str(BUILD / "package")})


def compiler(arguments, box):
    """tests/package links a program that way."""
    (source,) = (word for word in arguments if word.endswith(".cpp"))
    (box.folder / source).write_text("int main() {}\n")
    box.run("g++", *arguments)


def hello(_arguments, box):
    """The command before it must have built it. test_output.py runs the README's own program."""
    box.run("./hello")


def gpu_folder(arguments, _box):
    """The archive that ./dev gpu makes is copied and unpacked, and its `run` is started."""
    assert {"dist/kvactor-gpu.tar.gz", "kvactor-gpu.tar.gz", "kvactor-gpu/run"} & set(arguments)
    assert "dist/kvactor-gpu" in text_of("scripts/gpu_bundle.sh")
    check_flags(arguments, help_of(PROGRAM, "bench"))


CHECKS = {
    "./dev": dev,
    "./hello": hello,
    "apt-get": apt_get,
    "cmake": lambda arguments, _: check_flags(arguments, help_of("cmake") + " --prefix"),
    "curl": curl,
    "g++": compiler,
    "jq": jq,
    "kvactor": kvactor,
    "pip": pip,
    "pkg-config": pkg_config,
    "python": python,
    "scp": gpu_folder,
    "ssh": gpu_folder,
    "vllm": vllm,
    "zcat": lambda arguments, _: check_flags(arguments, ""),
}


def check_variable(name):
    if name.startswith(tuple(f"KVACTOR_{table.upper()}_" for table in TABLES)):
        table, key = name.lower().split("_", 2)[1:]
        assert f"`{table}.{key}`" in text_of("docs/configuration.md")
    elif name not in OTHERS_VARIABLES:
        readers = text_of("dev", "scripts/*.sh", "runtime/**/*.cpp", "tests/**/*.cpp")
        assert has_word(readers, name), f"nothing reads {name}"


@pytest.mark.parametrize("block", pages.blocks("sh"), ids=str)
def test_the_commands_work(block, box):
    box.run("bash", "-n", stdin=block.text)
    for command in shell.commands(block.text):
        for name in command.variables:
            check_variable(name)
        if not command.words:
            continue
        program, *arguments = command.words[command.words[0] == "sudo" :]
        program = program.removeprefix("build/release/bin/")
        if program.startswith("example_"):
            example(program.removeprefix("example_"), arguments)
        elif program in CHECKS:
            CHECKS[program](arguments, box)
        else:
            assert program.endswith(".sh"), f"add a check for {program} to CHECKS"
            check_flags(arguments, text_of(program))
