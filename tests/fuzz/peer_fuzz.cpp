// What nodes send each other. An input is messages between separators, each after a byte for its
// kind and one for its sender. Those that pass their checks go to a leader's state and a node's.

#include <array>
#include <map>
#include <set>

#include "backends/tls/greeting.hpp"
#include "backends/transport/ucx/address.hpp"
#include "core/cluster/registry.hpp"
#include "core/link/payload.hpp"
#include "core/pool/item_lists.hpp"
#include "messages/cluster_wire.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

using core::Item;
using core::cluster::History;
using core::cluster::NodeId;
using messages::items_of;

constexpr std::string_view separator = "\n--\n";
constexpr NodeId nodes = 4;

enum class Kind : std::uint8_t {
  attach,
  announce,
  lookup,
  seek,
  reserve,
  remove,
  reset,
  sync,
  lend,
  granted,
  leave,
  greeting,
  ucx_address,
  count,
};

std::span<std::byte> pool() {
  static std::vector<std::byte> bytes(4_MiB);
  return bytes;
}

bool lies_in_pool(std::span<const std::byte> bytes) {
  return pool().data() <= bytes.data() &&
         bytes.data() + bytes.size() <= pool().data() + core::Geometry(pool().size()).data_bytes();
}

/// One cache, as its leader and one node have it, and a plain model of who holds what.
class Cluster {
 public:
  template <class Request>
  void receive(NodeId sender, std::string_view bytes) {
    Request request;
    if (!request.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return;
    if constexpr (std::same_as<Request, pb::Attach>) {
      attach(sender, request);
    } else if (registry_ && registry_->attachments().contains(sender) &&
               messages::is_valid(request, registry_->part_bytes().size())) {
      act(sender, request);
    }
  }

  void leave(NodeId node) {
    if (!registry_) return;
    registry_->detach(node);
    registry_->holders().sweep();
    forget(node);
  }

  /// The directory has what the model has, and nothing is left of nodes that have gone.
  void end() {
    if (!registry_) return;
    std::vector<Item> items;
    items.reserve(held_.size());
    for (const auto& each : held_) items.push_back({each.first.first, each.first.second});
    check_lookup(items);
    for (NodeId node = 1; node <= nodes; ++node) registry_->detach(node);
    while (registry_->holders().needs_sweep()) registry_->holders().sweep();
    FUZZ_CHECK(registry_->holders().entries() == 0 && registry_->holders().groups() == 0);
  }

 private:
  void forget(NodeId node) {
    for (auto& each : held_) each.second.erase(node);
  }

  bool holds(NodeId node, const Item& item) { return held_[{item.key, item.part}].contains(node); }
  bool is_held(const Item& item) { return !held_[{item.key, item.part}].empty(); }

  template <class Request>
  static void check_answer(const Request& request, const std::vector<Code>& codes) {
    FUZZ_CHECK(messages::code_count_for(request).admits(messages::codes_reply(codes)));
  }

  /// A node that hears the leader's history takes it, and is then where the leader is.
  void spread() {
    const History& leaders = registry_->history();
    const pb::History message = messages::to_message(leaders);
    // A history that came in just below the limit passes it with one step.
    constexpr std::uint64_t realistic = std::uint64_t{1} << 61U;
    if (leaders.epoch.counter > realistic || leaders.base.count > realistic) return;
    FUZZ_CHECK(messages::is_valid(message, registry_->part_bytes().size()));
    if (!follow(message)) return;
    FUZZ_CHECK(followed_.epoch == leaders.epoch && followed_.mark() == leaders.mark());
  }

  bool follow(const pb::History& message) {
    const History history = messages::from_message(message);
    if (!followed_.precedes(history)) return false;
    for (const Item& item : followed_.follow(history).removed) {
      FUZZ_CHECK(item.part < registry_->part_bytes().size());
    }
    return true;
  }

  void attach(NodeId sender, const pb::Attach& request) {
    const std::vector<std::uint64_t> parts(request.part_bytes().begin(),
                                           request.part_bytes().end());
    if (!messages::are_valid_parts(parts) || !messages::is_valid(request, parts.size()) ||
        (registry_ && registry_->part_bytes() != parts)) {
      return;
    }
    const History history = messages::from_message(request.history());
    if (!registry_) registry_.emplace(parts, history);
    const core::disk::Epoch before = registry_->history().epoch;
    registry_->attach({sender, sender % 2, 1_MiB}, request.attachment(), history, ++last_id_);
    const History& after = registry_->history();
    FUZZ_CHECK(history.precedes(after) && History{before}.precedes(after));
    if (after.epoch != before) held_.clear();
    forget(sender);
    spread();
  }

  void act(NodeId sender, const pb::Announce& notice) {
    const auto changes = messages::unpack<core::Change>(notice.changes());
    if (!registry_->announce(sender, notice.sequence(), notice.epoch_id(), changes)) {
      return forget(sender);
    }
    if (notice.epoch_id() != registry_->history().epoch.id) return;
    for (const core::Change& change : changes) {
      std::set<NodeId>& holders = held_[{change.key, change.part}];
      holders.erase(sender);
      if (change.is_held != 0) holders.insert(sender);
    }
  }

  std::vector<Code> check_lookup(std::span<const Item> items) {
    const auto found = registry_->seek({}, items, {}, 0, now_);
    const std::vector<std::uint32_t> choices = found.holders.choices(items.size());
    for (std::size_t i = 0; i < items.size(); ++i) {
      FUZZ_CHECK((found.codes[i] == Code::ok) == is_held(items[i]));
      FUZZ_CHECK((choices[i] != 0) == is_held(items[i]));
      if (choices[i] != 0) FUZZ_CHECK(holds(found.holders.nodes[choices[i] - 1].id, items[i]));
    }
    return found.codes;
  }

  void act(NodeId /*sender*/, const pb::Lookup& query) {
    check_answer(query, check_lookup(items_of(query)));
  }

  void act(NodeId sender, const pb::Seek& query) {
    const std::vector<NodeId> avoid(query.avoid().begin(), query.avoid().end());
    const std::span<const Item> items = items_of(query);
    const auto found = registry_->seek({sender, sender % 2}, items, avoid, ++last_id_, now_);
    const std::vector<std::uint32_t> choices = found.holders.choices(items.size());
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (choices[i] == 0) continue;
      const NodeId source = found.holders.nodes[choices[i] - 1].id;
      FUZZ_CHECK(holds(source, items[i]) && std::ranges::count(avoid, source) == 0);
    }
  }

  void act(NodeId sender, const pb::Reserve& request) {
    if (request.write() == 0) return;
    const std::span<const Item> items = items_of(request);
    const std::vector<Code> codes = registry_->holders().reserve(
        registry_->attachments().at(sender).holder, request.write(), items, now_,
        core::deadline_after(now_, Duration(request.expiry_ns())));
    check_answer(request, codes);
    for (std::size_t i = 0; i < items.size(); ++i) {
      FUZZ_CHECK((codes[i] == Code::already_stored) == is_held(items[i]));
    }
  }

  void act(NodeId /*sender*/, const pb::Remove& request) {
    check_answer(request, registry_->remove(items_of(request), now_, ++last_id_));
    FUZZ_CHECK(registry_->history().last_step().mark() == registry_->history().mark());
    spread();
  }

  void act(NodeId /*sender*/, const pb::Reset& /*request*/) {
    registry_->reset(++last_id_);
    held_.clear();
    spread();
  }

  void act(NodeId /*sender*/, const pb::Sync& order) { follow(order.history()); }

  void act(NodeId /*sender*/, const pb::Granted& reply) { granted_ = reply; }

  /// Wherever the last reply has put these items in its pool, a copy stays within that pool.
  void act(NodeId /*sender*/, const pb::Lend& request) {
    const std::vector<std::uint64_t>& parts = registry_->part_bytes();
    const std::span<const Item> items = items_of(request);
    if (items.empty()) return;
    const std::size_t leading = core::leading_items(items, parts, 1_MiB);
    FUZZ_CHECK(leading >= 1 && leading <= items.size());
    for (const Item& item : items) FUZZ_CHECK(&items[core::index_of(items, item)] == &item);

    const auto where = messages::from_message(granted_.slot_addresses());
    const auto grant = where.in(pool(), {items.begin(), items.end()}, parts);
    if (!grant) return;
    const auto is_fresh = [](const auto& extent) { return extent.generation == 0; };
    FUZZ_CHECK(where.is_intact(pool()) == std::ranges::all_of(where.extents, is_fresh));
    std::uint64_t sent_bytes = 0;
    const core::link::Payload payload{grant->items, parts, *grant};
    for (std::size_t item = 0; item < items.size(); ++item) {
      payload.visit_slots({item}, payload.size_of(item),
                          [&](const std::byte* at, std::uint64_t size_bytes) {
                            FUZZ_CHECK(lies_in_pool({at, size_bytes}));
                            sent_bytes += size_bytes;
                          });
    }
    FUZZ_CHECK(sent_bytes == core::bytes_of(items, parts));
  }

  const core::Time now_{std::chrono::hours(1)};
  std::optional<core::cluster::Registry> registry_;
  History followed_;
  pb::Granted granted_;
  std::map<std::pair<Key, std::uint32_t>, std::set<NodeId>> held_;
  std::uint64_t last_id_ = 1000;
};

void check_greeting(const backends::net::Greeting& greeting) {
  const auto node = backends::net::read_greeting(greeting);
  FUZZ_CHECK(!accepted(node) || (*node != 0 && backends::net::make_greeting(*node) == greeting));
}

void check_ucx_address(std::string_view text) {
  using namespace backends::ucx;
  if (const auto bytes = decode_address(text)) FUZZ_CHECK(encode_address(*bytes) == text);
  FUZZ_CHECK(text.empty() || decode_address(encode_address(text)) == text);
}

std::string frame(Kind kind, std::uint8_t sender, const std::string& bytes) {
  return bytes_of(kind, sender) + bytes + std::string(separator);
}

}  // namespace

std::vector<std::string> seeds() {
  const std::vector<Item> items{{{0, 1}, 0, 0}, {{0, 1}, 1, 0}};
  const auto attach = [](std::uint8_t sender, const History& history) {
    pb::Attach request;
    request.add_part_bytes(100);
    request.add_part_bytes(8192);
    *request.mutable_history() = messages::to_message(history);
    return frame(Kind::attach, sender, request.SerializeAsString());
  };
  const auto announce = [](std::uint8_t sender, std::uint64_t sequence, std::uint32_t is_held) {
    pb::Announce notice;
    notice.set_sequence(sequence);
    notice.set_changes(bytes_of(core::Change{{0, 1}, 0, is_held}, core::Change{{0, 1}, 1, 1}));
    return frame(Kind::announce, sender, notice.SerializeAsString());
  };
  const auto about_items = [&](Kind kind) {
    return frame(kind, 0, messages::make<pb::Lookup>({}, items).SerializeAsString());
  };
  auto reserve = messages::make<pb::Reserve>({}, items);
  reserve.set_write(1);
  reserve.set_expiry_ns(1000);
  pb::Granted granted;
  *granted.mutable_slot_addresses() =
      messages::to_message(core::cluster::SlotAddresses{{128, 4096}, {{0}, {4096}, {16384}}});
  const History later{{2, 7}, {{0, 5}}, {1, 3}, {{4, items}}};
  pb::Sync sync;
  *sync.mutable_history() = messages::to_message(later);

  const std::string first = attach(0, {});
  return {
      first + attach(1, {}) + announce(0, 0, 1) + announce(1, 0, 1) + announce(0, 1, 0) +
          about_items(Kind::lookup) + about_items(Kind::seek) + frame(Kind::leave, 1, ""),
      first + frame(Kind::reserve, 0, reserve.SerializeAsString()) + about_items(Kind::remove) +
          frame(Kind::reset, 0, ""),
      first + about_items(Kind::remove) + attach(1, later) + attach(2, {{2, 7}, {}, {1, 3}}),
      first + frame(Kind::sync, 0, sync.SerializeAsString()),
      first + frame(Kind::granted, 0, granted.SerializeAsString()) + about_items(Kind::lend),
      frame(Kind::greeting, 0, bytes_of(backends::net::make_greeting(9))),
      frame(Kind::ucx_address, 0, backends::ucx::encode_address("worker")),
  };
}

void run(std::string_view input) {
  Cluster cluster;
  for (Input frames(input); !frames.empty();) {
    Input message(frames.take_until(separator));
    const auto kind = static_cast<Kind>(message.take() % static_cast<int>(Kind::count));
    const NodeId sender = message.take() % nodes + 1;
    const std::string_view bytes = message.rest();
    if (kind == Kind::attach) cluster.receive<pb::Attach>(sender, bytes);
    if (kind == Kind::announce) cluster.receive<pb::Announce>(sender, bytes);
    if (kind == Kind::lookup) cluster.receive<pb::Lookup>(sender, bytes);
    if (kind == Kind::seek) cluster.receive<pb::Seek>(sender, bytes);
    if (kind == Kind::reserve) cluster.receive<pb::Reserve>(sender, bytes);
    if (kind == Kind::remove) cluster.receive<pb::Remove>(sender, bytes);
    if (kind == Kind::reset) cluster.receive<pb::Reset>(sender, bytes);
    if (kind == Kind::sync) cluster.receive<pb::Sync>(sender, bytes);
    if (kind == Kind::lend) cluster.receive<pb::Lend>(sender, bytes);
    if (kind == Kind::granted) cluster.receive<pb::Granted>(sender, bytes);
    if (kind == Kind::leave) cluster.leave(sender);
    if (kind == Kind::greeting) check_greeting(message.take<backends::net::Greeting>());
    if (kind == Kind::ucx_address) check_ucx_address(bytes);
  }
  cluster.end();
}

}  // namespace kvactor::fuzz
