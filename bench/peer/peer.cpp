// A cluster of real processes: loads from a neighbour, loads and saves between hosts, matches at a
// remote leader, a holder's departure, and idling.

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <limits>
#include <optional>
#include <thread>

#include <fmt/format.h>

#include "app/process/resources.hpp"
#include "bench/baselines/perftest.hpp"
#include "bench/baselines/redis.hpp"
#include "bench/baselines/tool.hpp"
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

/// What carries blocks between hosts.
struct HostLink {
  const char* name;
  const char* network;
  /// The baselines do not encrypt, so an encrypted link has no target, and Redis alone as a scale.
  bool is_plain;
};

constexpr std::array host_links{HostLink{"a trusted link", "trusted", true},
                                HostLink{"the default link", "untrusted", false}};

// ---- Loads and saves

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

/// Times a transfer between hosts beside the baselines that are installed.
class HostComparison {
 public:
  /// `redis` is empty without Redis.
  HostComparison(Processes& others, const HostLink& link, const Prefix& prefix,
                 Comparison::Trial kvactor, Comparison::Trial redis)
      : is_plain_(link.is_plain), size_bytes_(prefix.size_bytes()) {
    if (others.perftest && is_plain_) {
      comparison_.add(perftest_, [this, &others, blocks = prefix.blocks()] {
        return others.perftest->send(blocks, size_bytes_ / blocks);
      });
    }
    // kvactor runs in the middle, so that it is next to both baselines.
    comparison_.add(kvactor_, std::move(kvactor));
    if (redis) comparison_.add(redis_, std::move(redis));
  }

  void run(const Context& context, const std::string& name,
           const std::function<void()>& before_round, std::vector<Row>& rows) {
    comparison_.run(context, name, before_round);
    const auto add_row = [&](const char* baseline, const app::Samples& seconds, double target) {
      if (seconds.empty()) return;
      Row& row = rows.emplace_back(
          throughput_row(name, baseline, {kvactor_, seconds}, static_cast<double>(size_bytes_)));
      if (is_plain_) row.target = target;
    };
    add_row("ucx_perftest", perftest_, perftest_target);
    add_row("redis", redis_, redis_target);
  }

 private:
  bool is_plain_;
  std::uint64_t size_bytes_;
  app::Samples perftest_;
  app::Samples kvactor_;
  app::Samples redis_;
  Comparison comparison_;
};

void measure_host_load(const Context& context, Processes& others, const HostLink& link,
                       const Shape& shape, bool keeps_copy, std::vector<Row>& rows) {
  const std::string name =
      fmt::format("load {} on {}{}", shape.model, link.name, keeps_copy ? ", keeping a copy" : "");
  context.progress(name + ": faulting memory in");
  const std::size_t blocks = context.scaled(shape.prefix_blocks());
  LoopbackCluster cluster(link.network);
  others.leader.start(cluster.host(pool_for(owner_pool_prefixes, blocks, shape)));
  const Runtime runtime =
      start_prefaulted(cluster.host(keeps_copy ? pool_for(reader_pool_prefixes, blocks, shape) : 0),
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

  const auto from_peer = [&] {
    return load_from_peer(prefix, runtime, cache, &Statistics::Cluster::received_bytes);
  };
  Comparison::Trial from_redis;
  if (others.redis) {
    from_redis = [&, depth = fastest_depth(prefix, *others.redis)] {
      return load_from_redis(prefix, *others.redis, depth);
    };
  }
  // The reader's own copy would serve a second load of the same blocks.
  const auto before_round = keeps_copy ? std::function<void()>(save_new_blocks) : nullptr;
  HostComparison(others, link, prefix, from_peer, from_redis)
      .run(context, name, before_round, rows);
  runtime.shutdown();
  others.leader.shut_down();
}

/// The writer has no pool. Each save is checked by a load, outside the timing.
void measure_host_save(const Context& context, Processes& others, const HostLink& link,
                       const Shape& shape, std::vector<Row>& rows) {
  const std::string name = fmt::format("save {} on {}", shape.model, link.name);
  context.progress(name + ": faulting memory in");
  const std::size_t blocks = context.scaled(shape.prefix_blocks());
  LoopbackCluster cluster(link.network);
  others.leader.start(cluster.host(pool_for(owner_pool_prefixes, blocks, shape)));
  const Runtime runtime = start_prefaulted(cluster.host(0), 4 * blocks * shape.block_bytes());
  Prefix prefix(shape, blocks);
  const Cache cache = prefix.open(runtime);

  const auto to_peer = [&] {
    const double seconds = prefix.save(cache).seconds;
    wait_until_found(cache, prefix.keys());
    load_from_peer(prefix, runtime, cache, &Statistics::Cluster::received_bytes);
    return seconds;
  };
  Comparison::Trial to_redis;
  if (others.redis) {
    to_redis = [&] {
      others.redis->clear();
      const app::Stopwatch watch;
      others.redis->save(prefix);
      const double seconds = watch.seconds();
      load_from_redis(prefix, *others.redis, 1);
      return seconds;
    };
  }
  const auto before_round = [&] { prefix.prefill(); };
  HostComparison(others, link, prefix, to_peer, to_redis).run(context, name, before_round, rows);
  runtime.shutdown();
  others.leader.shut_down();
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

/// Measures the idle CPU use of the busier node, after a load has opened a link between them.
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
  for (const HostLink& link : host_links) {
    if (!others.redis && !(others.perftest && link.is_plain)) continue;
    for (const Shape& shape : shapes) measure_host_load(context, others, link, shape, false, rows);
    measure_host_load(context, others, link, large_segments, true, rows);
    measure_host_save(context, others, link, large_segments, rows);
    measure_host_save(context, others, link, small_segments, rows);
  }
  if (others.redis) rows.push_back(measure_match(context, others.leader, *others.redis));
  rows.push_back(measure_departure(context, others.leader, others.follower));
  rows.push_back(measure_idle(context, others.leader));
  return rows;
}

}  // namespace kvactor::bench
