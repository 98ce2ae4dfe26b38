#include "tests/sim/store/sites.hpp"

#include <algorithm>

#include "core/cluster/node.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::sim::store {
namespace {

CacheSpec pick_spec(Dice& dice) {
  std::vector<Part> parts(dice.pick({1, 1, 2}));
  for (std::size_t index = 0; index < parts.size(); ++index) {
    parts[index] = {fmt::format("p{}", index), dice.pick<std::uint64_t>({48, 1000, 4096})};
  }
  return test::spec_of(parts);
}

std::vector<std::uint64_t> part_bytes_of(const CacheSpec& spec) {
  std::vector<std::uint64_t> part_bytes(spec.parts.size());
  std::ranges::transform(spec.parts, part_bytes.begin(), &Part::size_bytes);
  return part_bytes;
}

std::uint64_t room_for(std::uint64_t blocks, const CacheSpec& spec) {
  std::uint64_t size_bytes = 32_KiB;
  while (!core::Geometry(size_bytes).holds(blocks, part_bytes_of(spec))) size_bytes += 32_KiB;
  return size_bytes;
}

/// The markers of a storm take up to 12 KiB.
std::optional<std::uint64_t> pick_store_size(Dice& dice, const CacheSpec& spec) {
  if (!dice.one_in(4)) return std::nullopt;
  return 16_KiB + 16 * spec.parts.size() * std::ranges::max(part_bytes_of(spec));
}

}  // namespace

bool Site::is_whole() const {
  std::size_t leaders = 0;
  for (const Machine& machine : machines) {
    if (machine.node == nullptr || upsets.lasting != 0) return false;
    if (is_alone) return true;
    const Statistics::Cluster seen = machine.node->statistics().cluster;
    if (!seen.has_leader || seen.nodes != machines.size()) return false;
    leaders += seen.is_leader ? 1 : 0;
  }
  return leaders == 1;
}

bool Site::uploads_for(const Machine& saver) const {
  return saver.has_store() || std::ranges::all_of(machines, [](const Machine& each) {
           return each.has_store() || each.options.pool_bytes == 0;
         });
}

std::uint64_t Site::dropped_uploads() const {
  std::uint64_t dropped = 0;
  for (const Machine& machine : machines) {
    if (machine.node != nullptr) dropped += machine.node->statistics().store.uploads_dropped;
  }
  return dropped;
}

Sites::Sites(Story& story, Dice& dice)
    : spec(pick_spec(dice)), store_bytes(pick_store_size(dice, spec)), story_(story), dice_(dice) {
  story.now = [this] { return clock.elapsed(); };
  for (const Part& part : spec.parts) story.tell("part {}: {} bytes", part.name, part.size_bytes);
  if (store_bytes) story.tell("the store has {} bytes", *store_bytes);
}

Site& Sites::add(bool is_alone) {
  const test::Spread spread = dice_.pick({test::Spread::one_host, test::Spread::many_hosts});
  Site& site = sites_.emplace_back(spec, spread, dice_.bits());
  site.is_alone = is_alone;
  site.cluster.share_time_with(clock);
  site.cluster.after_each_move([this] {
    if (after_move) after_move();
  });
  site.cluster.keeps_removed_keys = dice_.one_in(2);
  site.cluster.replaces_frozen_leader = dice_.one_in(2);
  if (is_alone) {
    add_machine(site, true, true).options.cluster.clear();
  } else {
    for (auto keepers = dice_.pick({1, 2}); keepers > 0; --keepers) {
      test::NodeOptions& options = add_machine(site, true, true).options;
      options.is_keeper = true;
      options.seeks_lead = dice_.one_in(2);
    }
    if (dice_.one_in(3)) add_machine(site, true, true);
    add_machine(site, false, false);
    if (dice_.one_in(4)) add_machine(site, true, false);
  }
  for (const Machine& each : site.machines) {
    story_.tell("{}: pool {} bytes{}{}{}, {}", each.name, each.options.pool_bytes,
                each.options.is_keeper ? ", a keeper" : "", each.disk ? ", a disk" : "",
                each.has_store() ? ", the store" : "",
                is_alone                           ? "in no cluster"
                : spread == test::Spread::one_host ? "on one host"
                                                   : "on many hosts");
  }
  return site;
}

Machine& Sites::add_machine(Site& site, bool has_pool, bool has_store) {
  Machine& machine = site.machines.emplace_back();
  machine.site = &site;
  machine.name =
      fmt::format("{}{}", static_cast<char>('A' + sites_.size() - 1), site.machines.size());
  test::NodeOptions& options = machine.options;
  options.pool_bytes = has_pool ? room_for(dice_.pick({12, 40, 200}), spec) : 0;
  options.staging_bytes = room_for(24, spec);
  options.starts_without_leader = true;
  options.runs_short_calls = !dice_.one_in(3);
  if (has_pool && dice_.one_in(5)) options.max_blocks = 12;
  if (has_pool && dice_.one_in(2)) {
    options.disk = &machine.disk.emplace(dice_.bits());
    options.disk_bytes = 2_MiB;
  }
  if (has_store) {
    options.bucket = bucket;
    options.store_bytes = store_bytes;
  }
  return machine;
}

void Sites::start(Machine& machine) {
  story_.tell("{} starts", machine.name);
  test::Node& node = machine.site->cluster.add(machine.options);
  story_.require(node.status.ok(), heals, "{} cannot start: {}", machine.name,
                 node.status.message());
  machine.node = &node;
  node.around_move = [this, &machine](const std::function<bool()>& move) {
    const Machine* const before = std::exchange(mover_, &machine);
    const bool has_moved = move();
    mover_ = before;
    return has_moved;
  };
}

void Sites::kill(Machine& machine) {
  test::Node& node = *std::exchange(machine.node, nullptr);
  const Statistics seen = node.statistics();
  story_.count("hit: store", seen.hits.store);
  story_.count("store: upload", seen.store.uploads_written);
  story_.count("store: failed upload", seen.store.uploads_failed);
  story_.count("store: dropped upload", seen.store.uploads_dropped);
  story_.count("store: damage found", seen.store.checksum_failures);
  node.around_move = nullptr;
  is_killing_ = true;
  node.kill();
  is_killing_ = false;
}

void Sites::shut_down(Machine& machine) {
  const Duration before = clock.elapsed();
  machine.node->runtime.shutdown();
  // After exactly that long, a shutdown gives up on what is stuck.
  story_.require(clock.elapsed() - before < 2s, good_guest, "the shutdown of {} is stuck",
                 machine.name);
  kill(machine);
}

void Sites::retire(Site& site) {
  site.is_retired = true;
  site.upsets.change(1, clock.elapsed());
  for (Machine& machine : site.machines) {
    story_.tell("{} stops for good", machine.name);
    if (machine.node != nullptr) kill(machine);
  }
}

std::vector<Site*> Sites::running() {
  std::vector<Site*> sites;
  for (Site& site : sites_) {
    if (!site.is_retired) sites.push_back(&site);
  }
  return sites;
}

Site& Sites::any_site() {
  const std::vector<Site*> sites = running();
  return *sites[dice_.below(sites.size())];
}

Machine& Sites::any_machine(Site& site) {
  return site.machines[dice_.below(site.machines.size())];
}

Machine& Sites::any_caller(Site& site) {
  while (true) {
    if (Machine& machine = any_machine(site); machine.takes_calls()) return machine;
  }
}

Machine* Sites::uploader_of(Site& site) {
  const auto found = std::ranges::find_if(site.machines, [&](const Machine& each) {
    return each.takes_calls() && site.uploads_for(each);
  });
  return found == site.machines.end() ? nullptr : &*found;
}

bool Sites::is_caller_cut_off() const {
  return mover_ != nullptr ? mover_->has_lost_store : is_killing_;
}

std::uint64_t Sites::history() const {
  std::uint64_t history = 0;
  for (const Site& site : sites_) history = core::cluster::mix(history, site.cluster.history());
  return history;
}

}  // namespace kvactor::sim::store
