"""kvactor beside PyTorch, gRPC and Protobuf, which carry their own copies of its libraries."""

import subprocess
import sys

import pytest
import torch

import kvactor

PROGRAM = """
import importlib, os, sys

folder, scope, *modules = sys.argv[1:]
if scope == "global":
    sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)


def round_trip(key):
    import kvactor

    timeouts = dict.fromkeys(["match", "load", "save", "peer", "join"], "60s")
    alone = {"memory": {"size": "16MiB"}, "timeouts": timeouts}
    member = alone | {"cluster": {"name": "imports", "folder": folder}}
    spec = {"model": "m", "dtype": "u8", "block_tokens": 1, "parts": [kvactor.Part("kv", 4096)]}
    block = os.urandom(4096)

    def check(writer, reader):
        into = bytearray(4096)
        writer.open(**spec).save([key], block).wait()
        reader.open(**spec).load([key], into).wait()
        assert into == block

    with kvactor.Runtime(alone, standalone=True) as runtime:
        check(runtime, runtime)
    # The second node asks the first in Protobuf, over TLS.
    with kvactor.Runtime(member, standalone=True) as first:
        with kvactor.Runtime(member, standalone=True) as second:
            check(first, second)
            assert second.statistics().hits.peer == 1


for module in modules:
    importlib.import_module(module)
    if module == "kvactor":
        round_trip(1)
round_trip(2)

if "torch" in modules:
    import torch

    assert (torch.ones(64, 64) @ torch.ones(64, 64)).sum() == 64**3
else:
    with open("/proc/self/maps") as maps:
        assert not [line for line in maps if "libtorch" in line or "libc10" in line]
    assert not {"torch", "numpy", "transformers"} & sys.modules.keys()

if "grpc" in modules:
    from concurrent.futures import ThreadPoolExecutor

    import grpc
    from google.protobuf.wrappers_pb2 import StringValue

    server = grpc.server(ThreadPoolExecutor(1))
    echo = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", echo)])
    address = f"unix:{folder}/grpc"
    server.add_insecure_port(address)
    server.start()
    with grpc.insecure_channel(address) as channel:
        request = StringValue(value="hello").SerializeToString()
        reply = channel.unary_unary("/Test/Echo")(request, timeout=60)
    server.stop(None).wait()
    assert StringValue.FromString(reply).value == "hello"
"""
OTHERS = ["torch", "grpc", "google.protobuf.wrappers_pb2"]


def run(tmp_path_factory, scope, modules):
    folder = tmp_path_factory.mktemp("host") / "c"
    command = [sys.executable, "-X", "faulthandler", "-c", PROGRAM, folder, scope, *modules]
    child = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert child.returncode == 0, child.stderr


@pytest.mark.parametrize("scope", ["local", "global"])
@pytest.mark.parametrize(
    "order", [["kvactor", *OTHERS], [*OTHERS, "kvactor"]], ids=["first", "last"]
)
def test_everything_works_in_either_order(tmp_path_factory, scope, order):
    run(tmp_path_factory, scope, order)


def test_the_extension_does_not_load_torch(tmp_path_factory):
    run(tmp_path_factory, "local", ["kvactor"])


@pytest.fixture
def cache():
    timeouts = {"load": "60s", "save": "60s"}
    with kvactor.Runtime(memory={"size": "16MiB"}, timeouts=timeouts, standalone=True) as runtime:
        yield runtime.open(model="m", dtype="any", block_tokens=1, parts=[kvactor.Part("kv", 256)])


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.uint8], ids=str
)
def test_a_tensor_keeps_every_bit(cache, dtype):
    source, into = noise(2, 256), noise(2, 256)
    cache.save([1, 2], source.view(dtype)).wait()
    cache.load([2, 1], into.view(dtype)).wait()
    assert torch.equal(into, source.flip(0))


def test_a_strided_tensor_is_copied_by_its_values_and_its_gaps_are_left(cache):
    source = noise(4, 2, 64).transpose(0, 1)
    whole = noise(2, 4, 96)
    expected = whole.clone()
    expected[:, :, 16:80] = source
    cache.save([1, 2], source).wait()
    cache.load([1, 2], whole[:, :, 16:80]).wait()
    assert torch.equal(whole, expected)


@pytest.mark.parametrize(
    ("cause", "make"),
    [
        ("gaps in the last axis", lambda: noise(1, 512)[:, ::2]),
        ("repeat or overlap", lambda: noise(1, 1, 64).expand(1, 4, 64)),
        ("detach", lambda: torch.zeros(1, 64, requires_grad=True)),
        ("meta", lambda: torch.zeros(1, 64, device="meta")),
        ("does not give its memory", lambda: torch.zeros(1, 64).to_sparse()),
    ],
)
def test_a_tensor_that_cannot_be_served_is_refused(cache, cause, make):
    for call in (cache.save, cache.load):
        with pytest.raises(kvactor.InvalidInput, match=cause):
            call([1], make())


def test_a_detached_parameter_is_loaded_in_place(cache):
    source, parameter = torch.rand(1, 64), torch.nn.Parameter(torch.zeros(1, 64))
    cache.save([1], source).wait()
    cache.load([1], parameter.detach()).wait()
    assert torch.equal(parameter, source)
