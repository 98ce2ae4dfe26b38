// A cluster of real processes: matches at a remote leader, a holder's departure, and idling.

#include "bench/peer/peer.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include <fmt/format.h>

#include "app/input/bad_input.hpp"
#include "app/process/resources.hpp"
#include "bench/harness/background.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/setup.hpp"
#include "bench/peer/loopback_cluster.hpp"
#include "core/pool/geometry.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::bench {
namespace {

constexpr std::size_t remote_keys = 1'000'000;
constexpr std::size_t remote_match_pairs = 1001;
constexpr double redis_match_target = 2;

constexpr std::size_t leaving_blocks = 2'000'000;
/// Nothing public says when the leader's sweep is over, so the probe goes on for this long.
constexpr std::size_t sweep_ms = 5000;
/// The probe pauses this long between matches, so that it does not take a core from the sweep.
constexpr std::chrono::microseconds leave_probe_pause{200};
constexpr double leave_pause_limit_ms = 50;

constexpr std::size_t idle_peer_ms = 10'000;
constexpr double idle_peer_limit_percent = 1;

std::size_t chains_for(std::size_t blocks) {
  return core::divide_up(blocks, TinyBlocks::chain_blocks);
}

std::uint64_t pool_for(std::size_t chains) {
  return core::pool_bytes_for(chains * TinyBlocks::chain_blocks, TinyBlocks::block_bytes) + 16_MiB;
}

std::vector<Key> tiny_chain(std::uint64_t chain) {
  return numbered_chain(chain, TinyBlocks::chain_blocks);
}

void wait_for_hits(const Cache& cache, std::span<const Key> keys, std::size_t hits) {
  constexpr std::chrono::seconds timeout{60};
  for (const auto end = std::chrono::steady_clock::now() + timeout;;) {
    const auto found = cache.match(keys, {.timeout = timeout}).wait();
    if (found.ok() && found->count(Code::ok) == hits) return;
    if (std::chrono::steady_clock::now() > end) {
      throw std::runtime_error(fmt::format("after a minute, a match finds {} blocks instead of {}",
                                           app::value_of(found, "a match").count(Code::ok), hits));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Row measure_match(const Context& context, OtherNode& leader, const Redis& redis) {
  context.progress("remote match: filling the leader and Redis");
  const std::size_t chains = chains_for(context.scaled(remote_keys));
  LoopbackCluster cluster;
  leader.start(cluster.host(pool_for(chains)));
  leader.save_tiny_chains(0, chains);
  redis.clear();
  for (std::size_t chain = 0; chain < chains; ++chain) redis.add(tiny_chain(chain));
  const Runtime runtime = start_prefaulted(cluster.host(0), 0);
  const Cache cache = TinyBlocks::open(runtime);
  wait_until_found(cache, tiny_chain(chains - 1));

  context.progress("remote match: matching");
  app::Random random(1);
  const auto draw = [&] { return tiny_chain(random.below(chains)); };
  app::Samples matches;
  app::Samples exists;
  Comparison comparison;
  comparison.add(matches, [&] { return time_match(cache, draw()); });
  comparison.add(exists, [&] { return redis.time_exists(draw()); });
  while (comparison.pairs() < std::max(min_pairs, context.scaled(remote_match_pairs)))
    comparison.run_round();
  runtime.shutdown();
  leader.shut_down();
  Row row = latency_row(fmt::format("remote match {} keys among {}", TinyBlocks::chain_blocks,
                                    chains * TinyBlocks::chain_blocks),
                        "redis", {matches, exists});
  row.target = redis_match_target;
  return row;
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
  const auto staying = tiny_chain(0);
  const auto leaving = tiny_chain(chains);
  wait_until_found(cache, staying);
  wait_until_found(cache, leaving);

  context.progress("departure: matching");
  double longest_seconds = 0;
  Background probe([&] {
    longest_seconds = std::max(longest_seconds, time_match(cache, staying));
    std::this_thread::sleep_for(leave_probe_pause);
  });
  holder.shut_down();
  wait_for_hits(cache, leaving, 0);
  std::this_thread::sleep_for(std::chrono::milliseconds(context.scaled(sweep_ms)));
  probe.finish();
  runtime.shutdown();
  leader.shut_down();
  return limit_row(
      fmt::format("longest match while {} blocks leave", chains * TinyBlocks::chain_blocks), "ms",
      longest_seconds * 1e3, leave_pause_limit_ms);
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

void wait_until_found(const Cache& cache, std::span<const Key> keys) {
  wait_for_hits(cache, keys, keys.size());
}

std::vector<Row> run_peer(const Context& context) {
  const config::Settings inherited = app::value_of(config::resolve({}), "the configuration");
  if (inherited.cluster.is_set() || inherited.disk.path) {
    throw app::BadInput("this benchmark makes its own clusters: configure no cluster and no disk");
  }
  Processes others;
  start_tools(context, others);
  std::vector<Row> rows = measure_peer_loads(context, others);
  if (others.redis) rows.push_back(measure_match(context, others.leader, *others.redis));
  rows.push_back(measure_departure(context, others.leader, others.follower));
  rows.push_back(measure_idle(context, others.leader));
  return rows;
}

}  // namespace kvactor::bench
