import ctypes
import re

import pytest
import rig

import kvactor


def test_the_version_is_the_projects():
    assert f"kvactor VERSION {kvactor.__version__} " in (rig.ROOT / "CMakeLists.txt").read_text()


def test_a_block_round_trips_without_numpy_torch_or_a_cuda_driver():
    program = """
        cache = rig.open_cache(rig.start())
        cache.save([1], rig.data(1)).wait()
        print(rig.loaded(cache, [1]) == rig.data(1))
        print(sys.modules.keys() & {"numpy", "torch"})
        with open("/proc/self/maps") as maps:
            print([line for line in maps if "libcuda." in line or "libtorch" in line])
    """
    assert rig.output_of(program) == ["True", "set()", "[]"]


def test_gpu_memory_without_a_driver_is_an_error(cache):
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        pass
    else:
        pytest.skip("this host has a CUDA driver")
    on_gpu = kvactor.Buffers.from_addresses([4096], [rig.BLOCK], 1, gpu=0)
    for save in (
        cache.save([1], on_gpu),
        cache.save([1], rig.data(1), after=kvactor.After(stream=0)),
    ):
        with pytest.raises(kvactor.InvalidInput, match="CUDA") as raised:
            save.wait()
        assert raised.value.code is kvactor.Code.UNSUPPORTED_MEMORY_TYPE
    assert cache.save([1], rig.data(1)).wait().codes == [kvactor.Code.OK]


def programs():
    """Each block of the README that needs no engine; the manual's blocks continue each other."""

    def blocks(page):
        return re.findall(r"^```python\n(.*?)^```", (rig.ROOT / page).read_text(), re.M | re.S)

    engine = re.compile(r"^(from|import) .*\b(sglang|torch|transformers|vllm)\b", re.M)
    for number, block in enumerate(blocks("README.md")):
        if not engine.search(block):
            yield pytest.param(block, id=f"README.md-{number}")
    yield pytest.param("\n".join(blocks("docs/python.md")), id="python.md")
    yield pytest.param((rig.ROOT / "examples/quick_start.py").read_text(), id="quick_start.py")


@pytest.mark.parametrize("program", list(programs()))
def test_the_documented_programs_run(program, tmp_path):
    assert "import kvactor" in program
    result = rig.python("-c", program, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
