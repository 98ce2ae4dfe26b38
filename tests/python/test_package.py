import ctypes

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


def test_the_quick_start_runs(tmp_path):
    result = rig.python(rig.ROOT / "examples/quick_start.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
