// An engine without a pool at the keeper of its host, beside an engine with a pool of its own.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "bench/benchmarks.hpp"
#include "bench/harness/comparison.hpp"
#include "bench/harness/setup.hpp"
#include "bench/peer/loopback_cluster.hpp"
#include "bench/peer/other_node.hpp"
#include "bench/peer/sharing.hpp"

namespace kvactor::bench {
namespace {

constexpr const char* in_process = "in_process";
constexpr double kept_load_target = 0.95;
constexpr double kept_save_target = 0.90;
/// A match may take one and a half times as long as in the process.
constexpr double kept_match_target = 1 / 1.5;

/// Both pools are full after this many saves, and evict from then on.
constexpr std::size_t kept_prefixes = 2;
constexpr std::size_t kept_keys = 1'000'000;

/// Two runtimes in this process, whose blocks go to pools of the same size.
class TwoEngines {
 public:
  TwoEngines(OtherNode& keeper, std::uint64_t pool_bytes, std::uint64_t other_bytes)
      : keeper_(keeper) {
    with_pool_ = start_prefaulted({.memory = {.size = pool_bytes}}, pool_bytes + other_bytes);
    keeper.start_keeper(cluster_.neighbour(pool_bytes));
    without_pool_ = start_prefaulted(cluster_.neighbour(0), other_bytes);
  }

  [[nodiscard]] const Runtime& with_pool() const { return with_pool_; }
  [[nodiscard]] const Runtime& without_pool() const { return without_pool_; }

  void shut_down() {
    without_pool_.shutdown();
    keeper_.shut_down();
  }

 private:
  OtherNode& keeper_;
  LoopbackCluster cluster_;
  Runtime with_pool_;
  Runtime without_pool_;
};

/// Each round saves a new prefix both ways, and then loads it both ways.
void measure_kept_copies(const Context& context, OtherNode& keeper, const Shape& shape,
                         std::vector<Row>& rows) {
  context.progress(fmt::format("{}: faulting memory in", shape.model));
  const std::size_t blocks = context.scaled(shape.prefix_blocks());
  TwoEngines engines(keeper, pool_for(kept_prefixes, blocks, shape), blocks * shape.block_bytes());
  Prefix prefix(shape, blocks);
  const Cache kept = prefix.open(engines.without_pool());
  const Cache own = prefix.open(engines.with_pool());

  app::Samples kept_saves;
  app::Samples own_saves;
  Comparison saving;
  saving.add(kept_saves, [&] { return prefix.save(kept).seconds; });
  saving.add(own_saves, [&] { return prefix.save(own).seconds; });

  app::Samples kept_loads;
  app::Samples own_loads;
  Comparison loading;
  loading.add(kept_loads, [&] {
    return load_from_peer(prefix, engines.without_pool(), kept, &Statistics::Cluster::mapped_bytes);
  });
  loading.add(own_loads, [&] { return prefix.load(own).seconds; });
  loading.run(context, shape.model, [&] {
    prefix.prefill();
    saving.run_round();
    wait_until_found(kept, prefix.keys());
  });
  engines.shut_down();

  const auto add_row = [&](const char* verb, Pairs seconds, double target) {
    rows.push_back(throughput_row(fmt::format("{} {} through a keeper", verb, shape.model),
                                  in_process, seconds, static_cast<double>(prefix.size_bytes()))
                       .with_target(target));
  };
  add_row("load", {kept_loads, own_loads}, kept_load_target);
  add_row("save", {kept_saves, own_saves}, kept_save_target);
}

void measure_kept_matches(const Context& context, OtherNode& keeper, std::vector<Row>& rows) {
  context.progress("match: filling both pools");
  constexpr std::size_t matched = TinyBlocks::chain_blocks;
  const std::size_t chains = chains_for(context.scaled(kept_keys));
  TwoEngines engines(keeper, pool_for(chains), 0);
  const Cache kept = TinyBlocks::open(engines.without_pool());
  const Cache own = TinyBlocks::open(engines.with_pool());
  for (std::size_t chain = 0; chain < chains; ++chain) {
    TinyBlocks::save(kept, chain);
    TinyBlocks::save(own, chain);
  }
  wait_until_found(kept, TinyBlocks::keys(chains - 1));

  context.progress("match: matching");
  app::Random random(1);
  for (const std::size_t hits : {matched, matched / 2}) {
    // Each trial draws its own keys, so that neither side finds them in the CPU's caches.
    const auto trial = [&](const Cache& cache) {
      std::vector<Key> keys = TinyBlocks::keys(chains + random.below(chains));
      std::ranges::copy_n(TinyBlocks::keys(random.below(chains)).begin(),
                          static_cast<std::ptrdiff_t>(hits), keys.begin());
      return time_match(cache, keys, hits);
    };
    std::string name = fmt::format("match {} keys at a keeper, of which {} hit", matched, hits);
    rows.push_back(compare_latencies(
                       context, std::move(name), in_process, [&] { return trial(kept); },
                       [&] { return trial(own); })
                       .with_target(kept_match_target));
  }
  engines.shut_down();
}

}  // namespace

std::vector<Row> run_keeper(const Context& context) {
  refuse_configured_cluster();
  OtherNode keeper("the keeper");
  std::vector<Row> rows;
  for (const Shape& shape : shapes) measure_kept_copies(context, keeper, shape, rows);
  measure_kept_matches(context, keeper, rows);
  return rows;
}

}  // namespace kvactor::bench
