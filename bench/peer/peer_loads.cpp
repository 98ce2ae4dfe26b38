// Loads from a neighbour beside local ones, and from another host beside ucx_perftest and Redis.

#include <algorithm>
#include <limits>
#include <stdexcept>

#include <fmt/format.h>

#include "bench/harness/comparison.hpp"
#include "bench/harness/setup.hpp"
#include "bench/peer/loopback_cluster.hpp"
#include "bench/peer/peer.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::bench {
namespace {

constexpr double local_target = 0.9;
constexpr double perftest_target = 0.6;
constexpr double redis_target = 1.2;

/// An owner lends at most an eighth of its pool at a time.
constexpr std::size_t owner_pool_prefixes = 4;
constexpr std::size_t reader_pool_prefixes = 2;
constexpr std::size_t min_pool_blocks = 32;

std::uint64_t pool_for(std::size_t prefixes, std::size_t blocks, const Shape& shape) {
  return core::pool_bytes_for(std::max(prefixes * blocks, min_pool_blocks), shape.block_bytes());
}

/// Times a load. Throws unless every block came from another node, and the counter `way` rose by
/// all its bytes.
double load_from_peer(Prefix& prefix, const Runtime& runtime, const Cache& cache,
                      std::uint64_t Statistics::Cluster::*way) {
  const Statistics before = runtime.statistics();
  const double seconds = prefix.load(cache).seconds;
  const Statistics after = runtime.statistics();
  const std::uint64_t blocks = after.hits.peer - before.hits.peer;
  const std::uint64_t bytes = after.cluster.*way - before.cluster.*way;
  if (blocks == prefix.blocks() && bytes >= prefix.size_bytes()) return seconds;
  throw std::runtime_error(
      fmt::format("{} of {} blocks and {} of {} bytes came from the peer in the way to be measured",
                  blocks, prefix.blocks(), bytes, prefix.size_bytes()));
}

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

  app::Samples neighbour;
  app::Samples local;
  Comparison comparison;
  comparison.add(neighbour, [&] {
    return load_from_peer(prefix, runtime, shared, &Statistics::Cluster::mapped_bytes);
  });
  comparison.add(local, [&] { return prefix.load(own).seconds; });
  while (comparison.pairs() < min_pairs) {
    context.progress(fmt::format("{}: {} of {} pairs", name, comparison.pairs(), min_pairs));
    comparison.run_round();
  }
  runtime.shutdown();
  owner.shut_down();
  Row row =
      throughput_row(name, "local", {neighbour, local}, static_cast<double>(prefix.size_bytes()));
  row.target = local_target;
  return row;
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
  while (comparison.pairs() < min_pairs) {
    context.progress(fmt::format("{}: {} of {} pairs", name, comparison.pairs(), min_pairs));
    // A pool keeps a copy of what it has read from another host.
    if (has_pool) save_new_blocks();
    comparison.run_round();
  }
  runtime.shutdown();
  others.leader.shut_down();

  const auto add_row = [&](const char* baseline, const app::Samples& seconds, double target) {
    if (seconds.empty()) return;
    const auto bytes = static_cast<double>(prefix.size_bytes());
    rows.emplace_back(throughput_row(name, baseline, {kvactor, seconds}, bytes)).target = target;
  };
  add_row("ucx_perftest", perftest, perftest_target);
  add_row("redis", redis, redis_target);
}

}  // namespace

std::vector<Row> measure_peer_loads(const Context& context, Processes& others) {
  std::vector<Row> rows{measure_neighbour(context, others.leader, large_segments),
                        measure_neighbour(context, others.leader, small_segments)};
  if (others.perftest || others.redis) {
    for (const Shape& shape : shapes) measure_host(context, others, shape, false, rows);
    measure_host(context, others, large_segments, true, rows);
  }
  return rows;
}

}  // namespace kvactor::bench
