"""vLLM's connector interface, which passes each hook to the scheduler's or the worker's half."""

from collections.abc import Mapping
from typing import Any

from vllm.config import KVTransferConfig, VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    KVConnectorTransferResults,
    SupportsHMA,
)
from vllm.v1.request import RequestStatus

from ._messages import Handshake, Plan, SavesDone
from ._metrics import Counts, Metrics
from ._scheduler import Planner
from ._settings import settings_of
from ._worker import Copier


class KvactorConnector(KVConnectorBase_V1, SupportsHMA):
    """Loads and saves run beside the forward passes, and one that fails costs a recompute."""

    def __init__(
        self, vllm_config: VllmConfig, role: KVConnectorRole, kv_cache_config: Any
    ) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._is_worker = role == KVConnectorRole.WORKER
        if self._is_worker:
            self._copier = Copier(vllm_config, kv_cache_config)
        else:
            self._planner = Planner(vllm_config, kv_cache_config)

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: VllmConfig) -> str | None:
        """A head that lies in one piece is much faster to copy on its own."""
        wants_heads = settings_of(vllm_config.kv_transfer_config).share_between_tp_sizes
        model = vllm_config.model_config
        return "LBHNC" if wants_heads and model is not None and not model.use_mla else None

    @classmethod
    def only_restores_canonical_kv(cls, kv_transfer_config: KVTransferConfig) -> bool:
        return not settings_of(kv_transfer_config).share_between_tp_sizes

    @property
    def requires_kv_delivery(self) -> bool:
        """Saves hold their blocks themselves, so only a prefill server pays for more care."""
        return bool(self._kv_transfer_config.kv_role == "kv_producer")

    @property
    def has_unordered_loads(self) -> bool:
        """Every load waits for the work on the model's stream."""
        return False

    @property
    def supports_transfer_polling(self) -> bool:
        return True

    def shutdown(self) -> None:
        (self._copier if self._is_worker else self._planner).close()

    # The scheduler's hooks.

    def bind_kv_cache_manager(self, kv_cache_manager: Any) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        self._planner.bind(kv_cache_manager)

    def set_xfer_handshake_metadata_pp_aware(
        self, metadata: Mapping[tuple[int, int], Handshake]
    ) -> None:
        self._planner.set_handshakes(metadata)

    def may_load_async(self, request: Any) -> bool:
        return self._planner.may_load(request)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens = self._planner.match(request, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._planner.admit(request, num_external_tokens)

    def get_external_cache_hit_sources(self, request: Any, num_external_tokens: int) -> Any:
        # vLLM 0.31 has neither this hook nor this module.
        from vllm.v1.metrics.cache_hit_source import CacheHitSource

        sources = self._planner.finder.sources(request, num_external_tokens)
        return {CacheHitSource(name): tokens for name, tokens in sources.items()}

    def build_connector_meta(self, scheduler_output: Any) -> Plan:
        return self._planner.plan(scheduler_output)

    def update_connector_output(self, connector_output: Any) -> None:
        if connector_output.kv_connector_worker_meta is not None:
            self._planner.holds.release(connector_output.kv_connector_worker_meta)

    def has_pending_push_work(self) -> bool:
        return self._planner.is_saving()

    def has_pending_block_frees(self) -> bool:
        return self._planner.is_saving() and self._planner.holds.will_free_blocks()

    def request_finished(self, request: Any, block_ids: Any) -> tuple[bool, dict[str, Any] | None]:
        has_failed = request.status == RequestStatus.FINISHED_ERROR
        return False, self._planner.finish(request, has_failed=has_failed)

    def request_finished_all_groups(
        self, request: Any, block_ids: Any
    ) -> tuple[bool, dict[str, Any] | None]:
        return self.request_finished(request, block_ids)

    def reset_cache(self) -> bool:
        self._planner.reset()
        return True

    # A worker's hooks.

    def register_kv_caches(self, kv_caches: Mapping[str, Any]) -> None:
        self._copier.register(kv_caches)

    def get_handshake_metadata(self) -> Handshake:
        return self._copier.handshake()

    def bind_connector_metadata(self, connector_metadata: Plan) -> None:
        super().bind_connector_metadata(connector_metadata)
        self._copier.accept(connector_metadata)

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        self._copier.start_loads()

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only once its load is complete."""

    def save_kv_layer(
        self, layer_name: str, kv_layer: Any, attn_metadata: Any, **kwargs: Any
    ) -> None:
        """Blocks are saved after the forward pass."""

    def wait_for_save(self) -> None:
        self._copier.start_saves()

    def get_transfer_results(self, finished_req_ids: set[str]) -> KVConnectorTransferResults:
        return self._copier.finished_loads()

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._copier.take_bad_pages()

    def build_connector_worker_meta(self) -> SavesDone | None:
        return self._copier.finished_saves()

    # Metrics.

    def get_kv_connector_stats(self) -> Counts | None:
        counts = self._copier.take_counts() if self._is_worker else None
        return Counts(counts) if counts else None

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, int] | None = None) -> Counts:
        return Counts(data or {})

    @classmethod
    def build_prom_metrics(
        cls,
        vllm_config: VllmConfig,
        metric_types: Any,
        labelnames: Any,
        per_engine_labelvalues: Any,
    ) -> Metrics:
        return Metrics(vllm_config, metric_types, labelnames, per_engine_labelvalues)
