#include "tests/sim/fleet.hpp"

#include <algorithm>

#include "core/pool/geometry.hpp"

namespace kvactor::sim {
namespace {

/// Far more than a few calls can need, and far less than a run sends in all.
constexpr std::size_t most_messages_waiting = 300;

CacheSpec pick_spec(Dice& dice) {
  std::vector<Part> parts(dice.pick({1, 1, 2, 3}));
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const std::uint32_t layers = dice.pick({1, 2, 4});
    // Tiny parts are packed, and large ones make a call several chunks.
    const std::uint64_t layer_bytes = dice.one_in(60) ? 100'000 : dice.pick({24, 1000, 1024, 3000});
    parts[index] = {fmt::format("p{}", index), layers * layer_bytes, layers};
  }
  return test::spec_of(parts, {{"first", {"p0"}}});
}

std::uint64_t room_for(std::uint64_t blocks, const CacheSpec& spec) {
  std::vector<std::uint64_t> part_bytes;
  part_bytes.reserve(spec.parts.size());
  for (const Part& part : spec.parts) part_bytes.push_back(part.size_bytes);
  std::uint64_t size_bytes = 32_KiB;
  while (!core::Geometry(size_bytes).holds(blocks, part_bytes)) {
    size_bytes = core::round_up(size_bytes + size_bytes / 4, 4_KiB);
  }
  return size_bytes;
}

}  // namespace

Fleet::Fleet(Story& story, Dice& dice)
    : is_about_fence(dice.one_in(6)),
      spec(pick_spec(dice)),
      machines(is_about_fence ? dice.pick({3, 4}) : dice.pick({1, 2, 2, 3, 3, 3, 4, 5})),
      cluster(spec, test::Spread::many_hosts, dice.bits()),
      story_(story) {
  story.now = [this] { return cluster.elapsed(); };
  for (const Part& part : spec.parts) {
    story.tell("part {}: {} bytes in {} layers", part.name, part.size_bytes, part.layers);
  }
  cluster.keeps_removed_keys = dice.one_in(2);
  cluster.replaces_frozen_leader = dice.one_in(2);
  cluster.streams().path = dice.one_in(3) ? core::link::Path::tls : core::link::Path::tcp;
  cluster.streams().buffer_bytes = dice.pick({4_KiB, 64_KiB, 1_MiB});
  const std::uint64_t hosts = dice.pick({1, 2, 5});
  for (std::size_t index = 0; index < machines.size(); ++index) {
    Machine& machine = machines[index];
    test::NodeOptions& options = machine.options;
    machine.name = static_cast<char>('A' + index);
    const bool has_pool =
        is_about_fence ? index == 1 || dice.one_in(2) : index == 0 || !dice.one_in(4);
    options.pool_bytes = has_pool ? room_for(dice.pick({4, 10, 24, 80}), spec) : 0;
    options.staging_bytes = room_for(dice.pick({4, 24}), spec);
    options.is_keeper = has_pool && index != 0 && dice.one_in(6);
    options.seeks_lead = options.is_keeper && dice.one_in(2);
    options.starts_without_leader = true;
    options.host = 1 + (is_about_fence ? index : dice.below(hosts));
    options.policy = dice.pick({"adaptive", "lru"});
    options.lanes = dice.pick({1, 2, 3});
    options.queued_operations = dice.pick({2, 6, 2000, 2000});
    options.queued_bytes = dice.pick({8_KiB, 64_GiB, 64_GiB});
    // Nearly all calls here are short, and the way of long ones needs its share too.
    options.runs_short_calls = !dice.one_in(3);
    if (has_pool && dice.one_in(5)) options.max_blocks = dice.pick({3, 12});
    if (has_pool && !is_about_fence && dice.one_in(2)) {
      for (auto disks = dice.pick({1, 1, 2, 3}); disks > 0; --disks) {
        options.disks.push_back(&machine.disks.emplace_back(dice.bits()));
        machine.disks.back().path = fmt::format("/disk-{}", machine.disks.size());
      }
      options.disk_bytes = std::max(1_MiB, room_for(dice.pick({24, 100}), spec));
    }
    if (dice.one_in(3)) options.gpus = machine.gpu = std::make_shared<SimGpu>(story, dice.bits());
    story.tell("{}: host {}, pool {} bytes ({}), {} disks of {} bytes, {} operations{}{}",
               machine.name, *options.host, options.pool_bytes, options.policy,
               machine.disks.size(), options.disk_bytes, options.queued_operations,
               options.is_keeper ? ", a keeper" : "", machine.gpu ? ", a GPU" : "");
  }
}

void Fleet::start(Machine& machine) {
  ++upsets;
  story_.tell("{} starts", machine.name);
  test::Node& node = cluster.add(machine.options);
  if (!node.status) {
    story_.tell("{} cannot start: {}", machine.name, node.status.message());
    story_.require(node.status.code() == Code::file_io_error, heals, "{} cannot start: {}",
                   machine.name, node.status.message());
    node.kill();
    return;
  }
  machine.node = &node;
  on_start(machine);
}

void Fleet::crash(Machine& machine) {
  ++upsets;
  test::Node& node = *std::exchange(machine.node, nullptr);
  count_paths(node);
  for (const test::SimDisk& disk : machine.disks) {
    const auto is_return = [](const std::string& warning) {
      return warning.ends_with("in use again");
    };
    story_.count("recovery: disk returned", std::ranges::count_if(disk.warnings, is_return));
  }
  machine.thaw_disks();
  if (machine.gpu) machine.gpu->is_hung = false;
  node.kill();
}

void Fleet::shut_down(Machine& machine) {
  ++upsets;
  const Duration before = cluster.elapsed();
  machine.node->runtime.shutdown();
  // After exactly that long, a shutdown gives up on what is stuck.
  story_.require(cluster.elapsed() - before < 2s, good_guest, "the shutdown of {} is stuck",
                 machine.name);
  crash(machine);
}

std::size_t Fleet::running_nodes() const {
  return machines.size() -
         static_cast<std::size_t>(std::ranges::count(machines, nullptr, &Machine::node));
}

bool Fleet::has_disk_under_each_pool() const {
  return std::ranges::all_of(machines, [](const Machine& each) {
    return each.options.pool_bytes == 0 || each.has_disk();
  });
}

bool Fleet::is_whole() const {
  return running_nodes() == machines.size() && are_running_nodes_together();
}

bool Fleet::are_running_nodes_together() const {
  std::size_t leaders = 0;
  for (const Machine& machine : machines) {
    const test::Node* node = machine.node;
    if (node == nullptr) continue;
    if (node->is_frozen || node->is_cut_off || !node->frozen_actor.empty()) {
      return false;
    }
    for (const Machine& other : machines) {
      if (other.node != nullptr && !cluster.is_open(*node, *other.node, test::Traffic::control))
        return false;
    }
    const Statistics::Cluster seen = node->statistics().cluster;
    if (!seen.has_leader || seen.nodes != running_nodes()) return false;
    leaders += seen.is_leader ? 1 : 0;
  }
  return leaders == 1;
}

void Fleet::check_limits() {
  for (Machine& machine : machines) {
    if (machine.node == nullptr) continue;
    const test::Backlog backlog = machine.node->backlog();
    const std::uint64_t limit = machine.options.queued_operations;
    story_.require(backlog.waiting <= limit, bounded, "{} calls wait on {}", backlog.waiting,
                   machine.name);
    story_.require(backlog.longest_mailbox <= most_messages_waiting, bounded,
                   "{} messages wait for an actor of {}", backlog.longest_mailbox, machine.name);
    for (const test::SimDisk& disk : machine.disks) {
      story_.require(disk.peak_bytes <= machine.options.disk_bytes, bounded,
                     "the files of {} have outgrown disk.size", machine.name);
    }
  }
}

void Fleet::count_paths(const test::Node& node) {
  const auto [hits, disk, seen, memory, store] = node.statistics();
  story_.count("hit: memory", hits.memory);
  story_.count("hit: disk", hits.disk);
  story_.count("hit: peer", hits.peer);
  story_.count("path: bytes from a neighbour", seen.mapped_bytes);
  story_.count("path: bytes from another host", seen.received_bytes);
  story_.count("path: spill", disk.spills_written);
  story_.count("recovery: failed spill", disk.spills_failed);
  story_.count("recovery: dropped spill", disk.spills_dropped);
  story_.count("recovery: disk error", disk.io_errors);
  story_.count("recovery: damage found on disk", disk.checksum_failures);
  story_.count("recovery: damage found in a stream", seen.checksum_failures);
  for (const std::string& warning : node.warnings) {
    story_.count(warning.ends_with("again") ? "recovery: rejoined" : "recovery: served alone");
  }
}

}  // namespace kvactor::sim
