#include "core/cluster/registry.hpp"

#include <algorithm>
#include <tuple>

#include "core/cluster/home.hpp"

namespace kvactor::core::cluster {

bool Registry::attach(const Profile& node, std::uint64_t id, const History& history,
                      std::uint64_t fresh_id) {
  detach(node.id);
  const Holders::Holder holder = holders_.add_holder();
  attachments_[node.id] = {node, id, holder};
  profiles_[holder] = node;
  if (!node.store_url.empty()) store_nodes_.insert(node.id);
  return merge(history, fresh_id);
}

bool Registry::merge(const History& history, std::uint64_t fresh_id) {
  const disk::Epoch before = history_.epoch;
  const bool has_changed = history_.merge(history, fresh_id);
  if (has_changed) run_ = 0;
  if (history_.epoch != before) holders_.clear();
  return has_changed;
}

void Registry::detach(NodeId node) {
  if (const auto detached = attachments_.extract(node)) {
    holders_.retire(detached.mapped().holder);
    profiles_.erase(detached.mapped().holder);
    store_nodes_.erase(node);
    if (detached.mapped().node.pool_bytes != 0) has_lost_holder_ = true;
  }
}

void Registry::set_used(NodeId node, bool is_used) {
  if (const auto found = attachments_.find(node); found != attachments_.end()) {
    found->second.is_used = is_used;
  }
}

bool Registry::is_used() const {
  return std::ranges::any_of(attachments_, [](const auto& each) { return each.second.is_used; });
}

bool Registry::announce(NodeId node, std::uint64_t sequence, std::uint64_t epoch_id,
                        std::span<const Change> changes) {
  Attachment& attachment = attachments_.at(node);
  if (sequence != attachment.next_sequence++) {
    detach(node);
    return false;
  }
  // A batch from another epoch was sent before its node learned of a reset.
  if (epoch_id == history_.epoch.id) holders_.apply(attachment.holder, changes);
  return true;
}

Registry::Found Registry::seek(const Profile& reader, std::span<const Item> items,
                               std::span<const NodeId> avoid, std::uint64_t salt, Time now,
                               bool stop_at_miss) {
  Found found{std::vector(items.size(), Code::miss)};
  ChosenHolders& chosen = found.holders;
  const auto rank = [&](const Profile& node) {
    return std::tuple(node.id == reader.id, node.host == reader.host, mix(salt, node.id));
  };
  const auto choose = [&](const Holders::List& holders) -> std::uint32_t {
    const Profile* best = nullptr;
    for (const Holders::Holder holder : holders) {
      const Profile& node = profiles_.at(holder);
      if (std::ranges::count(avoid, node.id) != 0) continue;
      if (best == nullptr || rank(node) > rank(*best)) best = &node;
    }
    if (best == nullptr) return 0;
    const auto index =
        std::ranges::find(chosen.nodes, best->id, &Profile::id) - chosen.nodes.begin();
    if (index == std::ssize(chosen.nodes)) chosen.nodes.push_back(*best);
    return static_cast<std::uint32_t>(index) + 1;
  };

  Holders::List last;
  std::uint32_t choice = 0;
  holders_.look_up(items, now, [&](std::size_t i, Code code, const Holders::List& holders) {
    if (holders != last) choice = choose(last = holders);
    found.codes[i] = code;
    chosen.add(choice);
    return code == Code::ok || !stop_at_miss;
  });
  return found;
}

std::set<NodeId> Registry::all_holders(std::span<const Item> items, Time now) {
  std::set<NodeId> nodes;
  Holders::List last;
  holders_.look_up(items, now, [&](std::size_t /*i*/, Code /*code*/, const Holders::List& holders) {
    if (holders == last) return true;
    last = holders;
    for (const Holders::Holder holder : holders) nodes.insert(profiles_.at(holder).id);
    return true;
  });
  return nodes;
}

NodeId Registry::home_for(const Profile& writer, std::uint64_t chain) const {
  NodeId home = 0;
  std::tuple best(false, false, 0.0);
  for (const auto& [id, attachment] : attachments_) {
    const Profile& node = attachment.node;
    if (node.pool_bytes == 0) continue;
    const auto rank = rank_as_home(node, writer, chain);
    if (rank <= best) continue;
    best = rank;
    home = id;
  }
  return home;
}

const Profile* Registry::store_node_for(const Profile& reader) const {
  if (store_nodes_.empty()) return nullptr;
  const NodeId best = std::ranges::max(store_nodes_, {}, [&](NodeId id) {
    return std::tuple(id == reader.id, attachments_.at(id).node.host == reader.host,
                      mix(reader.host, id));
  });
  return &attachments_.at(best).node;
}

std::vector<Code> Registry::remove(std::span<const Item> items, Time now, std::uint64_t fresh_id) {
  if (run_ == 0) run_ = fresh_id;
  has_lost_holder_ = false;
  history_.remove({run_, {items.begin(), items.end()}});
  return holders_.remove(items, now);
}

void Registry::reset(std::uint64_t fresh_id) {
  history_.begin_epoch(fresh_id);
  run_ = 0;
  holders_.clear();
}

}  // namespace kvactor::core::cluster
