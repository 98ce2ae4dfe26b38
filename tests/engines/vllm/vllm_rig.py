"""vLLM's own planner, tensors, scheduler and aggregator, wired as its engine core wires them."""

import copy
import pickle
import random
from collections import Counter, deque

import torch
from forward_pass import Layer, Story, Work, forward
from router import Router
from vllm import SamplingParams
from vllm.config import (
    CacheConfig,
    DeviceConfig,
    KVEventsConfig,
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
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec, MLAAttentionSpec
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.utils import allocate_kv_cache

from kvactor import Tier

BLOCK = 16


def layer_config(kind, dtype, kv_heads):
    heads = {"block_size": BLOCK, "num_kv_heads": kv_heads, "head_size": 8, "dtype": dtype}
    match kind:
        case "full":
            return managers.FullAttentionManager.layer_config(AttentionSpec(**heads))
        case "mla":
            spec = MLAAttentionSpec(**heads | {"num_kv_heads": 1}, max_tp_shards=1)
            return managers.FullAttentionManager.layer_config(spec)
        case "window":
            spec = AttentionSpec(**heads)
            return managers.SlidingWindowManager.layer_config(spec, sliding_window=40)
        case "draft":
            spec = AttentionSpec(**heads)
            return managers.DFlashSlidingWindowManager.layer_config(spec, sliding_window=40)
        case "replayed":
            manager = managers.SlidingWindowManager
            return manager.layer_config(
                AttentionSpec(**heads), sliding_window=32, bounded_replay=True
            )
        case "ring":
            return managers.CircularBufferManager.layer_config(AttentionSpec(**heads))
        case "chunked":
            spec = AttentionSpec(**heads)
            return managers.ChunkedLocalAttentionManager.layer_config(spec, attention_chunk_size=48)
        case "mamba" | "uncached mamba":
            page = AttentionSpec(**heads).page_size_bytes
            spec = MambaSpec(BLOCK, ((100,), (50,)), (dtype, dtype), page_size_padded=page)
            return managers.MambaManager.layer_config(spec, enable_prefix_caching=kind == "mamba")


def copied(message):
    return pickle.loads(pickle.dumps(message))


def own_part(connector):
    return getattr(connector, "sub_connectors", [connector])[0]


class Worker:
    def __init__(self, config, rank, kv_cache_config, kernel_block, replicas):
        self.vllm_config = config = copy.deepcopy(config)
        config.parallel_config.rank = rank
        self.place = divmod(rank, config.parallel_config.tensor_parallel_size)
        groups = kv_cache_config.kv_cache_groups
        layout = config.cache_config.get_resolved_kv_cache_layout()
        self.tensors = allocate_kv_cache(
            kv_cache_config, torch.device("cpu"), layout, [kernel_block] * len(groups)
        )
        shard = self.place[1] // (replicas or kv_cache_config.kv_tp_replicas)
        self.layers = [
            Layer(name, number, spec, self.tensors[name], kv_cache_config.num_blocks, shard)
            for number, group in enumerate(groups)
            for name, spec in group.kv_cache_specs.items()
        ]
        self.connector = KVConnectorFactory.create_connector(
            config, KVConnectorRole.WORKER, kv_cache_config
        )
        self.own = own_part(self.connector)
        self.connector.register_kv_caches(self.tensors)
        self.is_stalled = False
        self.model = torch.nn.Linear(64, 64)

    def get_model(self):
        return self.model

    def execute(self, step, works):
        """While it is stalled, its copies do not begin: they are as slow as a test likes."""
        connector = self.connector
        plan = copied(step.kv_connector_metadata)
        connector.handle_preemptions(plan)
        connector.bind_connector_metadata(plan)
        for layer in self.layers:
            if layer.is_recurrent:
                for source, target, *_ in step.kv_cache_block_copies or ():
                    layer.pages[target] = layer.pages[source]
        forward(self.layers, works)
        if not self.is_stalled:
            connector.start_load_kv(None)
            connector.wait_for_save()
        results = connector.get_transfer_results(step.finished_req_ids)
        output = KVConnectorOutput(
            finished_sending=results.finished_sending,
            finished_recving=results.finished_recving,
            failed_recving=results.failed_recving,
            invalid_block_ids=connector.get_block_ids_with_load_errors(),
            kv_connector_worker_meta=connector.build_connector_worker_meta(),
            kv_connector_stats=connector.get_kv_connector_stats(),
        )
        connector.clear_connector_metadata()
        return copied(output)

    def await_copies(self):
        copier = self.own._copier
        for running in copier._loads + copier._saves:
            for _, operation in running.copies:
                operation.wait(check=False)

    @property
    def caches(self):
        copier = self.own._copier
        return [
            copier._node.cache(group_cache.spec) for group_cache in copier._group_caches.values()
        ]


class Executor(UniProcExecutor):
    """It runs functions on the workers. Their named methods do nothing: no weights are loaded."""

    def __init__(self, config, workers):
        self.vllm_config, self.parallel_config = config, config.parallel_config
        self.workers = workers
        self.sleeping_tags = set()

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None):
        if method == "reload_weights" and kwargs:
            for worker in self.workers:
                worker.vllm_config.model_config.model = kwargs["weights_path"]
        if isinstance(method, str):
            return [True] * len(self.workers)
        return [copied(method(worker, *args)) for worker in self.workers]


class Engine:
    def __init__(
        self,
        model,
        *,
        config,
        kinds=("full",) * 4,
        tp=1,
        pp=1,
        blocks=64,
        layout="LBNHC",
        kernel_block=BLOCK,
        dtype=torch.bfloat16,
        local_hits=False,
        overlap=False,
        role="kv_both",
        overrides=None,
        is_nested=False,
        kv_heads=2,
        replicas=None,
        events=False,
        adjust=lambda config: None,
    ):
        transfer = KVTransferConfig(
            kv_connector="KvactorConnector",
            kv_connector_module_path="kvactor.vllm",
            kv_role=role,
            kv_connector_extra_config=config,
        )
        if is_nested:
            keys = ("kv_connector", "kv_connector_module_path", "kv_role")
            child = {key: getattr(transfer, key) for key in (*keys, "kv_connector_extra_config")}
            transfer = KVTransferConfig(
                kv_connector="MultiConnector",
                kv_role=role,
                kv_connector_extra_config={"connectors": [child]},
            )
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
                block_size=BLOCK,
                enable_prefix_caching=local_hits or "mamba" in kinds,
                num_gpu_blocks_override=blocks,
            ),
            parallel_config=ParallelConfig(
                tensor_parallel_size=tp,
                pipeline_parallel_size=pp,
                distributed_executor_backend="mp",
            ),
            device_config=DeviceConfig("cpu"),
            kv_transfer_config=transfer,
            kv_events_config=KVEventsConfig(enable_kv_cache_events=True, publisher="null")
            if events
            else None,
        )
        adjust(config)
        config.cache_config.kv_cache_layout = layout
        config.scheduler_config.disable_hybrid_kv_cache_manager = False
        layers = [
            (f"layers.{n}.{kind}", layer_config(kind, dtype, kv_heads))
            for n, kind in enumerate(kinds)
        ]
        each = len(layers) // pp
        by_rank = [
            dict(layers[at : at + each]) for at in range(0, each * pp, each) for _ in range(tp)
        ]
        groups = planning.get_global_kv_cache_groups(config, by_rank)
        arguments = config, by_rank, [2**30] * len(by_rank), groups
        if hasattr(planning, "plan_kv_cache"):  # Since vLLM 0.36.
            whole, plans = planning.plan_kv_cache(*arguments)
        else:
            plans = planning.get_kv_cache_configs(*arguments)
            whole = utils.generate_scheduler_kv_cache_config(plans)
        config.cache_config.num_gpu_blocks = whole.num_blocks
        block_size, hash_size = utils.resolve_kv_cache_block_sizes(whole, config)

        self.workers = [
            Worker(config, rank, plan, kernel_block, replicas) for rank, plan in enumerate(plans)
        ]
        self.scheduler = config.scheduler_config.get_scheduler_cls()(
            config,
            whole,
            StructuredOutputManager(config),
            block_size,
            hash_size,
            collect_stats=True,
        )
        self.router = self.scheduler.kv_event_publisher = Router()
        self.connector = self.scheduler.get_kv_connector()
        self.planner = own_part(self.connector)._planner
        self.core = object.__new__(EngineCore)
        self.core.scheduler, self.core.batch_queue = self.scheduler, None
        self.core.model_executor = executor = Executor(config, self.workers)
        executor.init_kv_output_aggregator(self.connector)
        self.aggregator = executor.kv_output_aggregator
        self.connector.set_xfer_handshake_metadata_pp_aware(
            {
                worker.place: copied(worker.connector.get_handshake_metadata())
                for worker in self.workers
            }
        )
        utils.init_none_hash(sha256)
        self.hasher = utils.get_request_block_hasher(hash_size, sha256)
        self.weights = self.adapter = 0
        self.stories = {}
        self.computed = Counter()
        self.counts = Counter()
        self.answers = {}
        """For each request, the `kv_transfer_params` of its latest output."""
        self.in_flight = deque()

    def add(self, prompt, answer_length=2, sampling=None, transfer=None, **extras):
        name = f"request-{len(self.stories)}"
        inputs = {key: extras[key] for key in extras if key not in ("kv_hints", "session_id")}
        self.stories[name] = Story(prompt, answer_length, (self.weights, inputs, self.adapter))
        params = SamplingParams(max_tokens=answer_length, ignore_eos=True, **sampling or {})
        params.extra_args = {"kv_transfer_params": transfer}
        request = Request(name, list(prompt), params, None, block_hasher=self.hasher, **extras)
        self.scheduler.add_request(request)
        return request

    def abort(self, request):
        self.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)

    def step(self):
        step = self.scheduler.schedule()
        manager = self.scheduler.kv_cache_manager
        starts = {new.req_id: new.num_computed_tokens for new in step.scheduled_new_reqs}
        cached = step.scheduled_cached_reqs
        starts |= dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        works, sampled = [], []
        for name, count in step.num_scheduled_tokens.items():
            story, start = self.stories[name], starts[name]
            reads = [
                m.get_num_skipped_tokens(start) for m in manager.coordinator.single_type_managers
            ]
            is_chunk = self.scheduler.requests[name].is_prefill_chunk
            tables = manager.get_block_ids(name)
            works.append(Work(story, start, start + count, tables, reads, not is_chunk))
            sampled.append([] if is_chunk else [story.tokens[start + count]])
            self.computed[name] += count
        names = list(step.num_scheduled_tokens)
        outputs = [
            ModelRunnerOutput(
                req_ids=names,
                sampled_token_ids=sampled,
                kv_connector_output=worker.execute(step, works),
            )
            for worker in self.workers
        ]
        self.in_flight.append((step, self.aggregator.aggregate(outputs)))
        while len(self.in_flight) >= (self.config.max_concurrent_batches if names else 1):
            step, output = self.in_flight.popleft()
            if stats := output.kv_connector_output.kv_connector_stats:
                self.counts.update(stats.data.get("KvactorConnector", stats).data)
            for outputs in self.scheduler.update_from_output(step, output).values():
                for each in outputs.outputs:
                    self.answers[each.request_id] = each.kv_transfer_params
        if not names:
            self.await_work()

    def await_work(self):
        for worker in self.workers:
            worker.await_copies()
        for lookup in self.planner.finder.lookups.values():
            for _, match in lookup._matches:
                match.wait(check=False)

    def step_until(self, condition):
        for _ in range(5000):
            if condition():
                return
            self.step()
        raise AssertionError("the engine is stuck")

    def drain(self):
        """Runs until all is done, and checks that nothing is left."""
        self.stall(False)
        self.step_until(lambda: not self.scheduler.has_requests() and not self.in_flight)
        pool = self.scheduler.kv_cache_manager.block_pool
        assert not self.scheduler.requests
        assert not [block for block in pool.blocks if block.ref_cnt and not block.is_null]
        assert pool.get_num_free_blocks() == pool.num_gpu_blocks - 1
        assert not self.planner._runs
        assert not self.planner._admissions
        assert not self.planner._hand_offs.promises
        assert not self.planner.finder.lookups
        assert not self.planner._local_hits

    def stall(self, is_stalled=True):
        for worker in self.workers:
            worker.is_stalled = is_stalled

    def hit(self, prompt, *, by_eviction=False, **extras):
        """Serves a prompt with nothing in vLLM's own cache. Gives the tokens that it was spared."""
        assert (
            self.core.scheduler.kv_cache_manager if by_eviction else self.core
        ).reset_prefix_cache()
        request = self.add(prompt, 1, **extras)
        self.drain()
        assert request.status == RequestStatus.FINISHED_LENGTH_CAPPED
        return len(prompt) - self.computed[request.request_id]

    def announced(self):
        """What a router believes once the engine has looked at its blocks again."""
        announcer = self.planner.announcer
        # Just after a start, a neighbour's pool is not mapped yet, and counts as another host's.
        for _ in range(100_000):
            announcer.catch_up()
            if not any(Tier.PEER in stretch.tiers for stretch in announcer._table):
                return self.router
        raise AssertionError("blocks of this host count as another host's")

    def flush(self):
        for worker in self.workers:
            for cache in worker.caches:
                cache.flush().wait()

    def stop(self):
        self.connector.shutdown()
        for worker in self.workers:
            worker.connector.shutdown()


def prompt(seed, length):
    return random.Random(seed).choices(range(10, 1000), k=length)
