"""vLLM's own scheduler, offloading connector, tiering manager and CPU tier, wired as its engine
core wires them. The forward pass checks every byte that it reads."""

import copy
import pickle
import random
import zlib
from collections import Counter, deque
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from tier_stand_ins import Layer, digests_of
from vllm import SamplingParams
from vllm.config import (
    CacheConfig,
    DeviceConfig,
    KVTransferConfig,
    ModelConfig,
    ParallelConfig,
    SchedulerConfig,
    VllmConfig,
)
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.core import kv_cache_utils as utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.utils import allocate_kv_cache

BLOCK = 16
CHUNK_BYTES = 4096
"""With four layers of full attention on one rank."""
ANSWER = 7
"""The model's answer is this token, again and again."""


def prompt(seed, length):
    return random.Random(seed).choices(range(10, 1000), k=length)


def write_weights(folder, value, name="model"):
    folder.mkdir(exist_ok=True)
    save_file({"weight": torch.full([64], value)}, folder / f"{name}.safetensors")


def read_weights(folder):
    (file,) = Path(folder).glob("*.safetensors")
    return zlib.crc32(file.read_bytes())


def transfer_config(tier=None, cpu_chunks=64, other_tiers=(), **offloader):
    ours = {"type": "KvactorTier", "module_path": "kvactor.vllm_tier", "memory": {"size": "16MiB"}}
    return {
        "kv_connector": "OffloadingConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {
            "spec_name": "TieringOffloadingSpec",
            "cpu_bytes_to_use": cpu_chunks * CHUNK_BYTES,
            "secondary_tiers": [ours | (tier or {}), *other_tiers],
            **offloader,
        },
    }


def layer_config(kind, dtype):
    spec = AttentionSpec(block_size=BLOCK, num_kv_heads=2, head_size=8, dtype=dtype)
    match kind:
        case "full":
            return managers.FullAttentionManager.layer_config(spec)
        case "window":
            return managers.SlidingWindowManager.layer_config(spec, sliding_window=40)
        case "mamba":
            state = MambaSpec(BLOCK, ((spec.page_size_bytes // dtype.itemsize,),), (dtype,))
            return managers.MambaManager.layer_config(state, enable_prefix_caching=True)


def plan_caches(config, layers_by_rank):
    """The scheduler's plan of the KV cache, and each worker's."""
    groups = planning.get_global_kv_cache_groups(config, layers_by_rank)
    arguments = config, layers_by_rank, [2**30] * len(layers_by_rank), groups
    if hasattr(planning, "plan_kv_cache"):  # Since vLLM 0.36.
        return planning.plan_kv_cache(*arguments)
    plans = planning.get_kv_cache_configs(*arguments)
    return utils.generate_scheduler_kv_cache_config(plans), plans


def copied(message):
    return pickle.loads(pickle.dumps(message))


def offloader_in(connector):
    return getattr(connector, "sub_connectors", [connector])[0]


class Worker:
    def __init__(self, config, rank, plan, backend):
        self.vllm_config = config = copy.deepcopy(config)
        config.parallel_config.rank = rank
        layout = config.cache_config.get_resolved_kv_cache_layout()
        tensors = allocate_kv_cache(plan, torch.device("cpu"), layout)
        self.layers = config.compilation_config.static_forward_context
        for number, group in enumerate(plan.kv_cache_groups):
            for name, spec in group.kv_cache_specs.items():
                self.layers[name] = Layer(name, number, spec, tensors[name], rank)
                self.layers[name].get_attn_backend = lambda: backend
        self.connector = KVConnectorFactory.create_connector(config, KVConnectorRole.WORKER, plan)
        self.connector.register_kv_caches(tensors)
        self.model = torch.nn.Linear(64, 64)

    def get_model(self):
        return self.model

    def execute(self, step, forward):
        connector, plan = self.connector, copied(step.kv_connector_metadata)
        connector.handle_preemptions(plan)
        connector.bind_connector_metadata(plan)
        for layer in self.layers.values():
            if layer.is_recurrent:
                for source, target, *_ in step.kv_cache_block_copies or ():
                    layer.pages[target] = layer.pages[source]
        connector.start_load_kv(None)
        forward(self.layers.values())
        connector.wait_for_save()
        results = connector.get_transfer_results(step.finished_req_ids)
        output = KVConnectorOutput(
            finished_sending=results.finished_sending,
            finished_recving=results.finished_recving,
            failed_recving=results.failed_recving,
            kv_connector_worker_meta=connector.build_connector_worker_meta(),
        )
        connector.clear_connector_metadata()
        return copied(output)


class Executor(UniProcExecutor):
    """It knows which weights and adapters its workers have read."""

    def __init__(self, config, workers):
        self.vllm_config, self.parallel_config = config, config.parallel_config
        self.workers = workers
        self.sleeping_tags = set()
        self.weights = read_weights(config.model_config.model)
        self.adapters = {}

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None):
        if not isinstance(method, str):
            return [copied(copied(method)(worker, *args)) for worker in self.workers]
        if method == "reload_weights":
            self.weights = read_weights(self.vllm_config.model_config.model)
        elif method == "update_weights":
            (self.weights,) = args
        elif method == "add_lora":
            self.adapters[args[0].lora_int_id] = read_weights(args[0].lora_path)
        return [True] * len(self.workers)

    def adapter(self, lora):
        if lora is not None and lora.lora_int_id not in self.adapters:
            self.add_lora(lora)
        return lora and self.adapters[lora.lora_int_id]


class Engine:
    def __init__(
        self,
        model,
        *,
        transfer=None,
        kinds=("full",) * 4,
        tp=1,
        pp=1,
        blocks=64,
        layout="LBHNC",
        dtype=torch.bfloat16,
        backend=int,
        local_hits=True,
        overlap=False,
        overrides=None,
        adjust=lambda config: None,
        **offloader,
    ):
        self.config = config = VllmConfig(
            model_config=ModelConfig(
                str(model),
                skip_tokenizer_init=True,
                max_model_len=320,
                hf_overrides=overrides or {},
            ),
            scheduler_config=SchedulerConfig(
                max_model_len=320,
                is_encoder_decoder=False,
                max_num_seqs=8,
                max_num_batched_tokens=96,
                async_scheduling=overlap,
            ),
            cache_config=CacheConfig(
                block_size=BLOCK, enable_prefix_caching=local_hits, num_gpu_blocks_override=blocks
            ),
            parallel_config=ParallelConfig(
                tensor_parallel_size=tp,
                pipeline_parallel_size=pp,
                distributed_executor_backend="mp",
            ),
            device_config=DeviceConfig("cpu"),
            kv_transfer_config=KVTransferConfig(**transfer or transfer_config(**offloader)),
        )
        adjust(config)
        config.cache_config.kv_cache_layout = layout
        config.scheduler_config.disable_hybrid_kv_cache_manager = False
        layers = [(f"layers.{n}.attn", layer_config(kind, dtype)) for n, kind in enumerate(kinds)]
        each = len(layers) // pp
        stages = [dict(layers[at : at + each]) for at in range(0, len(layers), each)]
        whole, plans = plan_caches(config, [stage for stage in stages for _ in range(tp)])
        config.cache_config.num_gpu_blocks = whole.num_blocks
        block_size, hash_size = utils.resolve_kv_cache_block_sizes(whole, config)
        alignment = utils.resolve_cache_hit_alignment_tokens(whole, config, block_size, hash_size)
        for plan in (whole, *plans):
            plan.hash_block_size, plan.cache_hit_alignment_tokens = hash_size, alignment

        self.workers = [Worker(config, rank, plan, backend) for rank, plan in enumerate(plans)]
        self.scheduler = config.scheduler_config.get_scheduler_cls()(
            config,
            whole,
            StructuredOutputManager(config),
            block_size,
            hash_size,
            collect_stats=True,
        )
        self.connector = self.scheduler.connector
        self.manager = offloader_in(self.connector).connector_scheduler.manager
        self.tier = self.manager.secondary_tiers[0]
        for worker in self.workers:
            copier = offloader_in(worker.connector).connector_worker.worker
            copier.base_address = self.cpu_tier().ctypes.data
        self.core = object.__new__(EngineCore)
        self.core.scheduler, self.core.batch_queue = self.scheduler, None
        self.core.model_executor = self.executor = Executor(config, self.workers)
        self.is_stopped = False
        try:
            self.executor.init_kv_output_aggregator(self.connector)
        except Exception:
            self.stop()
            raise
        utils.init_none_hash(sha256)
        self.hasher = utils.get_request_block_hasher(hash_size, sha256)
        self.stories = {}
        self.computed = Counter()
        self.counts = Counter()
        self.in_flight = deque()
        self.wrong_reads = 0

    def cpu_tier(self):
        return np.asarray(self.manager.primary_tier.get_kv_memoryview())

    @property
    def node(self):
        return self.tier._started.node

    @property
    def caches(self):
        return [self.node.cache(group.spec) for group in self.tier._started.groups.values()]

    def add(self, tokens, answer_length=1, image=None, **extras):
        """`image` stands for bytes that decide the KV, whatever vLLM's hashes make of them."""
        name = f"request-{len(self.stories)}"
        self.stories[name] = [*tokens, *[ANSWER] * (answer_length + 2)], image
        params = SamplingParams(max_tokens=answer_length, ignore_eos=True)
        request = Request(name, list(tokens), params, None, block_hasher=self.hasher, **extras)
        self.scheduler.add_request(request)
        return request

    def abort(self, request):
        self.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)

    def step(self, *, waits=True):
        """With `waits`, a step that has nothing to compute lasts until kvactor has news."""
        step = self.scheduler.schedule()
        starts = {new.req_id: new.num_computed_tokens for new in step.scheduled_new_reqs}
        cached = step.scheduled_cached_reqs
        starts |= dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        counts = step.num_scheduled_tokens
        self.computed.update(counts)

        def forward(layers):
            for name, count in counts.items():
                self.compute(layers, name, starts[name], starts[name] + count)

        sampled = [[] if self.scheduler.requests[n].is_prefill_chunk else [ANSWER] for n in counts]
        outputs = [
            ModelRunnerOutput(
                req_ids=list(counts),
                sampled_token_ids=sampled,
                kv_connector_output=worker.execute(step, forward),
            )
            for worker in self.workers
        ]
        self.in_flight.append((step, self.executor.kv_output_aggregator.aggregate(outputs)))
        while len(self.in_flight) >= (self.config.max_concurrent_batches if counts else 1):
            for outputs in self.scheduler.update_from_output(*self.in_flight.popleft()).values():
                self.count(outputs.scheduler_stats)
        if waits and not counts:
            self.await_kvactor()

    def compute(self, layers, name, start, end):
        """What is computed on top of a wrong byte is wrong too."""
        request, manager = self.scheduler.requests[name], self.scheduler.kv_cache_manager
        tokens, image = self.stories[name]
        adapter = self.executor.adapter(request.lora_request)
        digests = digests_of(tokens, (self.executor.weights, adapter, image, request.cache_salt))
        tables = manager.get_block_ids(name)
        groups = manager.coordinator.single_type_managers
        for layer in layers:
            first = max(groups[layer.group].get_num_skipped_tokens(start), 0)
            if layer.holds(tables, digests, first, start):
                layer.write(tables, digests, start, end)
            else:
                self.wrong_reads += 1
                layer.write(tables, ~digests, start, end)

    def count(self, scheduler_stats):
        """Sums vLLM's counters, by their name and last label."""
        stats = getattr(scheduler_stats, "kv_connector_stats", None) or {}
        for name, by_labels in stats.get("data", {}).items():
            if stats["types"][name] == "counter":
                for labels, value in by_labels.items():
                    self.counts[name.removeprefix("vllm:"), *labels[-1:]] += value

    def await_kvactor(self):
        self.tier.drain_jobs()
        for tracked in self.tier.requests._tracked.values():
            for _, match in tracked.lookup._matches.values() if tracked.lookup else ():
                match.wait(check=False)

    def step_until(self, condition, **options):
        for _ in range(2000):
            if condition():
                return
            self.step(**options)
        raise AssertionError("the engine is stuck")

    def drain(self):
        """Runs until all is done, and checks that nothing is left."""
        self.step_until(lambda: not self.scheduler.has_requests() and not self.in_flight)
        assert not self.scheduler.requests
        assert not self.manager._jobs
        # vLLM 0.36 keeps a finished request whose last chunks have found no room.
        assert self.tier.requests._tracked.keys() == self.manager._req_state.keys()
        assert not self.tier.get_finished_jobs()

    def serve(self, tokens, **extras):
        """Gives the number of tokens that the request was spared."""
        request = self.add(tokens, **extras)
        self.drain()
        assert request.status == RequestStatus.FINISHED_LENGTH_CAPPED
        return len(tokens) - self.computed[request.request_id]

    def empty(self):
        """Empties vLLM's two caches, and overwrites their bytes."""
        assert self.core.reset_prefix_cache(reset_connector=True)
        self.cpu_tier()[:] = 0x55
        for worker in self.workers:
            for layer in worker.layers.values():
                layer.pages[:] = 0x55

    def hit(self, tokens, **extras):
        """Serves a prompt that only kvactor can have."""
        self.empty()
        return self.serve(tokens, **extras)

    def flush(self):
        for cache in self.caches:
            cache.flush().wait()

    def stop(self):
        if not self.is_stopped:
            self.is_stopped = True
            self.connector.shutdown()
            for worker in self.workers:
                worker.connector.shutdown()
