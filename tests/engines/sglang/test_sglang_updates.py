"""A model's files and its live updates, through SGLang's own updater. Its loader is a stand-in."""

import contextlib
import types
from unittest import mock

import pytest
import torch
from safetensors.torch import save_file
from sglang.srt.disaggregation import role_switch
from sglang.srt.eplb import eplb_manager
from sglang.srt.managers.cache_controller import HiCacheController
from sglang.srt.managers.scheduler_components.weight_updater import SchedulerWeightUpdaterManager
from sglang.srt.model_executor.model_runner_components import weight_updater
from sglang.srt.runtime_context import get_context
from sglang_rig import fill, hashes, host_pool, server

import kvactor
from kvactor.sglang import _weights

KEYS = hashes(3)


def write_weights(folder, value, name="model"):
    folder.mkdir(exist_ok=True)
    save_file({"weight": torch.full([64], value)}, folder / f"{name}.safetensors")
    return str(folder)


@pytest.fixture
def model(tmp_path):
    write_weights(folder := tmp_path / "model", 0.0)
    (folder / "config.json").write_text("{}")
    return folder


@pytest.fixture
def serve(start, model):
    """Starts a server. Only the one that was started last hears of updates."""
    with contextlib.ExitStack() as stack:

        def serve(revision=None, **arguments):
            pool = host_pool()
            _weights.followed.clear()
            stack.enter_context(server(**{"model_path": str(model), **arguments}))
            return start(pool, {"revision": revision})

        yield serve


@pytest.fixture
def updater(monkeypatch):
    for name in ("get_model_loader", "get_pp_stage_load_group", "get_available_gpu_memory"):
        monkeypatch.setattr(weight_updater, name, mock.MagicMock(return_value=0.0))
    monkeypatch.setattr(weight_updater, "DefaultModelLoader", type("Loader", (mock.MagicMock,), {}))
    for name in ("Source", "restore_weights_before_loading", "load_weights_only"):
        setattr(weight_updater.DefaultModelLoader, name, mock.MagicMock())
    weight_updater.get_model_loader.return_value = weight_updater.DefaultModelLoader()
    network = torch.nn.Module()
    network.load_weights = lambda _: None
    return weight_updater.WeightUpdater(
        tp_rank=0,
        device="cpu",
        gpu_id=0,
        model_config=types.SimpleNamespace(model_path="", dtype=torch.float32),
        custom_weight_loaders={},
        get_model=lambda: network,
        update_model_fields=lambda _, *, load_config, **new: get_context().override("test", **new),
        recapture_cuda_graph=lambda: None,
        get_model_runner=lambda: types.SimpleNamespace(is_draft_worker=False),
    )


def flush():
    HiCacheController.reset(mock.MagicMock())


def set_version(version):
    get_context().override("scheduler.weight_version", weight_version=version)


def hits(storage):
    """Whether it finds the pages. Either way it has saved them afterwards."""
    found = storage.batch_exists(KEYS)
    assert all(storage.batch_set_v1(KEYS, fill(storage.mem_pool_host, KEYS, [1, 2, 3])))
    assert storage.batch_exists(KEYS) == 3
    return found == 3


@pytest.mark.parametrize(
    "name", ["config.json", "preprocessor_config.json", "modeling.py", "model.safetensors"]
)
def test_any_changed_file_misses(serve, model, name):
    running = serve()
    assert [hits(running), hits(serve())] == [False, True]
    (model / name).write_text('{"rope_scaling": {"rope_type": "yarn"}}')
    assert not hits(serve())


@pytest.mark.parametrize("form", [str, lambda path: {"lora_name": "a", "lora_path": path}])
def test_a_replaced_adapter_misses(serve, tmp_path, form):
    def hits_with(value):
        path = write_weights(tmp_path / "adapter", value, "adapter_model")
        return hits(serve(lora_paths=[form(path)]))

    assert [hits_with(value) for value in (1.0, 2.0, 1.0)] == [False, False, True]


def test_random_weights_miss(serve):
    assert [hits(serve()), hits(serve(load_format="dummy"))] == [False, False]


@pytest.mark.parametrize(
    "hidden", [{"model_path": "s3://bucket/model"}, {"load_format": "remote_instance"}], ids=str
)
def test_weights_that_cannot_be_read_are_shared_only_by_revision(serve, hidden, caplog):
    found = [hits(serve(revision, **hidden)) for revision in (None, None, "a", "b", "a")]
    assert found == [False, False, False, False, True]
    assert caplog.text.count('"revision"') == 2


def test_an_update_from_disk_is_shared_once_the_old_pages_are_flushed(serve, model, updater):
    hits(storage := serve())
    assert updater.update_weights_from_disk(write_weights(model, 1.0), "auto")[0]
    set_version("1")
    assert not hits(storage)
    flush()
    assert not hits(storage)
    assert hits(serve())


def test_two_runs_that_count_their_updates_alike_share_nothing(serve, updater):
    def run(version):
        storage = serve("base")
        assert updater.load_weights_from_distributed([])[0]
        if version:
            set_version(version)
        flush()
        return hits(storage)

    hits(serve("base"))
    assert [run(version) for version in (None, None, "1", "1")] == [False] * 4
    assert [run("revision=tuned") for _ in range(2)] == [False, True]


def test_a_new_version_without_a_known_update_misses(serve):
    for _ in range(2):
        hits(storage := serve())
        set_version("1")
        assert not hits(storage)


@pytest.mark.parametrize("has_backup", [False, True])
def test_released_weights_are_known_again_after_a_reload(serve, model, updater, has_backup):
    hits(storage := serve(enable_memory_saver=True, enable_weights_cpu_backup=has_backup))
    manager = mock.MagicMock(offload_tags=set())
    with mock.patch.multiple(
        SchedulerWeightUpdaterManager.__module__,
        control_request_all_gather_object=lambda idle: [idle],
        control_request_barrier=mock.DEFAULT,
        torch=mock.DEFAULT,
    ):
        request = types.SimpleNamespace(tags=["weights"])
        assert SchedulerWeightUpdaterManager.release_memory_occupation(manager, request).success
    assert hits(storage) == has_backup
    assert updater.update_weights_from_disk(str(model), "auto")[0]
    flush()
    assert hits(storage)


def test_a_scheduler_trusts_only_files_that_are_older_than_itself(serve, monkeypatch, caplog):
    monkeypatch.setattr(_weights, "publish_role", lambda: "scheduler")
    for backend, cause in [("dynamic", "has changed since"), (None, "attached after")]:
        monkeypatch.setattr(_weights, "_of_this_scheduler", {})
        assert not hits(serve(hicache_storage_backend=backend))
        assert cause in caplog.text


def test_old_pages_that_are_backed_up_after_an_update_from_memory_miss(serve, updater):
    storage = serve()
    assert updater.load_weights_from_distributed([])[0]
    hits(storage)
    flush()
    assert [hits(storage), hits(storage)] == [False, True]


def test_old_pages_are_not_shared_under_the_name_of_an_unseen_update(serve):
    storage = serve()
    set_version("revision=tuned")
    hits(storage)
    flush()
    assert not hits(storage)
    assert hits(serve("tuned"))


def test_a_filtered_reload_of_other_files_is_shared_with_nobody(serve, model, updater, tmp_path):
    tuned = write_weights(tmp_path / "tuned", 1.0)
    for expert in ("experts.0", "experts.1"):
        storage = serve()
        assert updater.update_weights_from_disk(str(model), "auto")[0]
        flush()
        assert updater.update_weights_from_disk(tuned, "auto", expert.__eq__)[0]
        assert not hits(storage)
        flush()
        assert not hits(storage)


def test_a_filtered_reload_of_the_same_files_changes_nothing(serve, model, updater):
    hits(storage := serve())
    assert updater.update_weights_from_disk(str(model), "auto", "experts.0".__eq__)[0]
    assert hits(storage)


def test_a_server_whose_other_ranks_may_reload_experts_shares_only_by_revision(serve):
    found = [hits(serve(name, elastic_ep_backend="mooncake")) for name in (None, None, "a", "a")]
    assert found == [False, False, False, True]


def recover_experts(updater, *, has_filter):
    network = types.SimpleNamespace()
    if has_filter:
        network.generate_weight_name_filter = lambda _: "experts.0".__eq__
    eplb_manager.reload_missing_expert_weights(
        {0: [0]},
        model=network,
        expert_backup_client=None,
        update_weights_from_disk_callable=updater.update_weights_from_disk,
    )


@pytest.mark.parametrize("has_filter", [False, True])
def test_a_rank_that_recovers_experts_keeps_its_revision(serve, updater, has_filter):
    hits(storage := serve("a", elastic_ep_backend="mooncake"))
    for _ in range(2):
        recover_experts(updater, has_filter=has_filter)
        assert hits(storage)
    flush()
    assert hits(storage)


@pytest.mark.parametrize("has_filter", [False, True])
def test_recovered_experts_void_the_revision_of_later_weights(serve, updater, has_filter):
    hits(serve("a", elastic_ep_backend="mooncake"))
    storage = serve("a", elastic_ep_backend="mooncake")
    assert updater.load_weights_from_distributed([])[0]
    set_version("revision=tuned")
    flush()
    hits(storage)
    recover_experts(updater, has_filter=has_filter)
    assert not hits(storage)


def test_a_revision_vouches_for_no_other_reload(serve, model, updater, tmp_path):
    tuned, expert = write_weights(tmp_path / "tuned", 1.0), "experts.0".__eq__
    for backend, path, only in [
        ("mooncake", tuned, expert),
        ("mooncake", str(model), None),
        (None, str(model), expert),
    ]:
        hits(storage := serve("a", elastic_ep_backend=backend))
        assert updater.update_weights_from_disk(path, "auto", only)[0]
        flush()
        assert not hits(storage)


def test_a_clear_erases_the_pages_of_all_replicas_which_then_share_again(serve):
    hits(replica := serve())
    (storage := serve()).clear()
    assert replica.batch_exists(KEYS) == 0
    assert [hits(storage), hits(replica)] == [False, True]


def test_a_server_misses_the_pages_that_it_could_not_erase(serve, monkeypatch):
    hits(storage := serve())
    monkeypatch.setattr(kvactor.Cache, "reset", mock.Mock(side_effect=OSError("no answer")))
    storage.clear()
    assert [kind for kind, _ in storage.failures] == ["reset"]
    assert not hits(storage)


def test_a_role_switch_changes_nothing(serve):
    hits(storage := serve())
    scheduler = mock.MagicMock(disable_radix_cache=False)
    scheduler.tree_cache.clear_storage_backend.side_effect = storage.clear
    role_switch._release_prefix_cache_for_role_switch(scheduler)
    scheduler.tree_cache.clear_storage_backend.assert_called_once()
    assert hits(storage)
    storage.clear()
    assert not hits(storage)
