// A cluster of real processes: loads from a neighbour and from another host, matches at a remote
// leader, a holder's departure, and idling.

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>
#include <thread>

#include <fmt/format.h>

#include "app/process/resources.hpp"
#include "bench/baselines/perftest.hpp"
#include "bench/baselines/redis.hpp"
#include "bench/benchmarks.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/setup.hpp"
#include "bench/peer/loopback_cluster.hpp"
#include "bench/peer/other_node.hpp"
#include "bench/peer/sharing.hpp"

namespace kvactor::bench {
namespace {

constexpr double local_target = 0.95;
constexpr double perftest_target = 0.6;
constexpr double redis_target = 1.2;

/// An owner lends at most an eighth of its pool at a time.
constexpr std::size_t owner_pool_prefixes = 4;
constexpr std::size_t reader_pool_prefixes = 2;

constexpr std::size_t remote_keys = 1'000'000;
constexpr double redis_match_target = 2;

constexpr std::size_t leaving_blocks = 2'000'000;
/// Nothing public says when the leader's sweep is over, so the probe goes on for this long.
constexpr std::size_t sweep_ms = 5000;

constexpr std::size_t idle_peer_ms = 10'000;
constexpr double idle_peer_limit_percent = 1;

/// The benchmark's other processes, which are forked while this one still has a single thread.
struct Processes {
  OtherNode leader{"the leader"};
  OtherNode follower{"the follower"};
  /// Each is empty if its program is missing.
  std::optional<Perftest> perftest{};
  std::optional<Redis> redis{};
};

// ---- Loads

Row measure_neighbour(const Context& context, OtherNode& owner, const Shape& shape) {
  const std::string name = fmt::format("load {} from a neighbour", shape.model);
  context.progress(name + ": faulting memory in");
  const std::size_t blocks = context.scaled(shape.prefix_blocks());
  const LoopbackCluster cluster;
  owner.start(cluster.neighbour(pool_for(owner_pool_prefixes, blocks, shape)));
  const Runtime runtime =
      start_prefaulted(cluster.neighbour(pool_for(reader_pool_prefixes, blocks, shape)),
                       2 * blocks * shape.block_bytes());
  Prefix prefix(shape, blocks);
  // In a cache of their own, the same blocks can be local without hiding the neighbour's.
  const Cache own = open_cache(runtime, "local", shape.block_bytes(), shape.layers);
  const Cache shared = prefix.open(runtime);
  prefix.prefill();
  prefix.save(own);
  owner.save_next_prefix(shape, blocks);
  wait_until_found(shared, prefix.keys());

  const auto from_neighbour = [&] {
    return load_from_peer(prefix, runtime, shared, &Statistics::Cluster::mapped_bytes);
  };
  const auto [neighbour, local] =
      compare(context, name, from_neighbour, [&] { return prefix.load(own).seconds; });
  runtime.shutdown();
  owner.shut_down();
  return throughput_row(name, "local", {neighbour, local}, static_cast<double>(prefix.size_bytes()))
      .with_target(local_target);
}

double load_from_redis(Prefix& prefix, const Redis& redis, std::size_t depth) {
  return prefix.load_by([&] { redis.load(prefix, depth); });
}

/// Redis copies each reply into a buffer, so a deep pipeline can be slower than a shallow one.
std::size_t fastest_depth(Prefix& prefix, const Redis& redis) {
  std::size_t best_depth = 1;
  double best_seconds = std::numeric_limits<double>::infinity();
  for (const std::size_t depth : {1, 2, 4, 8, 16, 16, 8, 4, 2, 1}) {
    if (const double seconds = load_from_redis(prefix, redis, depth); seconds < best_seconds) {
      best_seconds = seconds;
      best_depth = depth;
    }
  }
  return best_depth;
}

void measure_host(const Context& context, Processes& others, const Shape& shape, bool has_pool,
                  std::vector<Row>& rows) {
  const std::string name =
      fmt::format("load {} over UCX, {} a pool", shape.model, has_pool ? "with" : "without");
  context.progress(name + ": faulting memory in");
  const std::size_t blocks = context.scaled(shape.prefix_blocks());
  LoopbackCluster cluster;
  others.leader.start(cluster.host(pool_for(owner_pool_prefixes, blocks, shape)));
  const Runtime runtime =
      start_prefaulted(cluster.host(has_pool ? pool_for(reader_pool_prefixes, blocks, shape) : 0),
                       4 * blocks * shape.block_bytes());
  Prefix prefix(shape, blocks);
  const Cache cache = prefix.open(runtime);
  const auto save_new_blocks = [&] {
    others.leader.save_next_prefix(shape, blocks);
    prefix.prefill();
    wait_until_found(cache, prefix.keys());
    if (!others.redis) return;
    others.redis->clear();
    others.redis->save(prefix);
  };
  save_new_blocks();

  // kvactor runs in the middle, so that it is next to both baselines.
  app::Samples perftest;
  app::Samples kvactor;
  app::Samples redis;
  Comparison comparison;
  if (others.perftest)
    comparison.add(perftest, [&] { return others.perftest->send(blocks, shape.block_bytes()); });
  comparison.add(kvactor, [&] {
    return load_from_peer(prefix, runtime, cache, &Statistics::Cluster::received_bytes);
  });
  if (others.redis) {
    comparison.add(redis, [&, depth = fastest_depth(prefix, *others.redis)] {
      return load_from_redis(prefix, *others.redis, depth);
    });
  }
  comparison.run(context, name, [&] {
    // A pool keeps a copy of what it has read from another host.
    if (has_pool) save_new_blocks();
  });
  runtime.shutdown();
  others.leader.shut_down();

  const auto add_row = [&](const char* baseline, const app::Samples& seconds, double target) {
    if (seconds.empty()) return;
    const auto bytes = static_cast<double>(prefix.size_bytes());
    rows.push_back(throughput_row(name, baseline, {kvactor, seconds}, bytes).with_target(target));
  };
  add_row("ucx_perftest", perftest, perftest_target);
  add_row("redis", redis, redis_target);
}

// ---- Metadata and idling

Row measure_match(const Context& context, OtherNode& leader, const Redis& redis) {
  context.progress("remote match: filling the leader and Redis");
  const std::size_t chains = chains_for(context.scaled(remote_keys));
  LoopbackCluster cluster;
  leader.start(cluster.host(pool_for(chains)));
  leader.save_tiny_chains(0, chains);
  redis.clear();
  for (std::size_t chain = 0; chain < chains; ++chain) redis.add(TinyBlocks::keys(chain));
  const Runtime runtime = start_prefaulted(cluster.host(0), 0);
  const Cache cache = TinyBlocks::open(runtime);
  wait_until_found(cache, TinyBlocks::keys(chains - 1));

  context.progress("remote match: matching");
  app::Random random(1);
  const auto draw = [&] { return TinyBlocks::keys(random.below(chains)); };
  Row row = compare_latencies(
      context,
      fmt::format("remote match {} keys among {}", TinyBlocks::chain_blocks,
                  chains * TinyBlocks::chain_blocks),
      "redis", [&] { return time_match(cache, draw()); },
      [&] { return redis.time_exists(draw()); });
  runtime.shutdown();
  leader.shut_down();
  return std::move(row).with_target(redis_match_target);
}

/// The probe asks for the leader's own chain, in the cache that the holder's blocks are swept from.
Row measure_departure(const Context& context, OtherNode& leader, OtherNode& holder) {
  context.progress("departure: filling the holder");
  const std::size_t chains = chains_for(context.scaled(leaving_blocks));
  LoopbackCluster cluster;
  leader.start(cluster.host(pool_for(1)));
  leader.save_tiny_chains(0, 1);
  holder.start(cluster.host(pool_for(chains)));
  holder.save_tiny_chains(1, chains);
  const Runtime runtime = start_prefaulted(cluster.host(0), 0);
  const Cache cache = TinyBlocks::open(runtime);
  const auto staying = TinyBlocks::keys(0);
  const auto leaving = TinyBlocks::keys(chains);
  wait_until_found(cache, staying);
  wait_until_found(cache, leaving);

  context.progress("departure: matching");
  const std::string name =
      fmt::format("longest match while {} blocks leave", chains * TinyBlocks::chain_blocks);
  Row row = longest_match_during(name, cache, staying, [&] {
    holder.shut_down();
    wait_for_hits(cache, leaving, 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(context.scaled(sweep_ms)));
  });
  runtime.shutdown();
  leader.shut_down();
  return row;
}

/// Measures the idle CPU use of the busier node, after a load has started UCX on both.
Row measure_idle(const Context& context, OtherNode& leader) {
  context.progress("idling");
  LoopbackCluster cluster;
  const auto host = [&] {
    Config config = cluster.host(64_MiB);
    // The heartbeats' interval follows this timeout, so a long one would flatter the figure.
    config.timeouts.peer.reset();
    return config;
  };
  leader.start(host());
  leader.save_next_prefix(large_segments, 1);
  const Runtime runtime = start_prefaulted(host(), 0);
  Prefix prefix(large_segments, 1);
  const Cache cache = prefix.open(runtime);
  prefix.prefill();
  wait_until_found(cache, prefix.keys());
  prefix.load(cache);
  app::wait_until_quiet();

  const double leader_before = leader.cpu_seconds();
  const app::Stopwatch watch;
  const double before = app::cpu_seconds();
  std::this_thread::sleep_for(std::chrono::milliseconds(context.scaled(idle_peer_ms)));
  const double used = app::cpu_seconds() - before;
  const double share = std::max(used, leader.cpu_seconds() - leader_before) / watch.seconds();
  runtime.shutdown();
  leader.shut_down();
  return limit_row("idle CPU with a peer", "% of a core", share * 100, idle_peer_limit_percent);
}

void start_tools(const Context& context, Processes& others) {
  if (!is_on_path(Perftest::program)) {
    context.warn("ucx_perftest is not installed, so its rows are skipped");
  } else if (!others.perftest.emplace().is_isolated()) {
    context.warn(
        "without the right to make a network namespace, ucx_perftest listens on all "
        "interfaces for a moment in each run");
  }
  if (is_on_path(Redis::program)) {
    others.redis.emplace();
  } else {
    context.warn("redis-server is not installed, so its rows are skipped");
  }
}

}  // namespace

std::vector<Row> run_peer(const Context& context) {
  refuse_configured_cluster();
  Processes others;
  start_tools(context, others);
  std::vector<Row> rows{measure_neighbour(context, others.leader, large_segments),
                        measure_neighbour(context, others.leader, small_segments)};
  if (others.perftest || others.redis) {
    for (const Shape& shape : shapes) measure_host(context, others, shape, false, rows);
    measure_host(context, others, large_segments, true, rows);
  }
  if (others.redis) rows.push_back(measure_match(context, others.leader, *others.redis));
  rows.push_back(measure_departure(context, others.leader, others.follower));
  rows.push_back(measure_idle(context, others.leader));
  return rows;
}

}  // namespace kvactor::bench
