#pragma once

#include <concepts>
#include <utility>

#include "actors/cluster/member.hpp"

namespace kvactor::actors {

/// Whether notices to this node go over a link. A node without a pool sends those to a neighbour
/// through the leader, like its writes, so that neither overtakes the other.
inline bool is_told_by_link(const Member& member, const core::cluster::Profile& node) {
  return member.links && !node.address.empty() &&
         (member.has_pool() || node.host != member.profile.host);
}

/// Sends a notice about a cache to a node with a pool. It may be lost.
template <class Notice>
void send_notice(const Member& member, core::Time now, const Key& identity,
                 core::cluster::NodeId to, Notice notice) {
  *notice.mutable_context() = messages::addressed({}, identity, to);
  auto node = member.pools->find(to, now);
  if (!node || !is_told_by_link(member, *node)) return tell(member.leader, std::move(notice));
  pb::Frame frame;
  if constexpr (std::same_as<Notice, pb::Found>) {
    *frame.mutable_found() = std::move(notice);
  } else if constexpr (std::same_as<Notice, pb::Served>) {
    *frame.mutable_served() = std::move(notice);
  } else if constexpr (std::same_as<Notice, pb::Adopt>) {
    *frame.mutable_adopt() = std::move(notice);
  } else {
    *frame.mutable_adopted() = std::move(notice);
  }
  tell(member.links, messages::Notify{*std::move(node), std::move(frame)});
}

}  // namespace kvactor::actors
