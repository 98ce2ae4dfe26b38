#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/cluster/chosen_holders.hpp"
#include "core/cluster/disk_list.hpp"
#include "core/cluster/history.hpp"
#include "core/cluster/node.hpp"
#include "core/cluster/slot_addresses.hpp"
#include "messages/replies.hpp"

// Between the plain types of `core/cluster` and messages, and the checks on what another node
// sends.

namespace kvactor::messages {

inline constexpr std::uint32_t protocol_version = 8;

inline pb::StorePosition to_message(core::disk::Mark position) {
  pb::StorePosition message;
  message.set_count(position.count);
  message.set_id(position.id);
  return message;
}

inline core::disk::Mark from_message(const pb::StorePosition& message) {
  return {message.count(), message.id()};
}

pb::History to_message(const core::cluster::History& history);
core::cluster::History from_message(const pb::History& message);
std::string to_bytes(const core::cluster::DiskList& disks);
/// Empty if the bytes are not a list.
core::cluster::DiskList disks_in(const std::string& bytes);
pb::SlotAddresses to_message(const core::cluster::SlotAddresses& where);
core::cluster::SlotAddresses from_message(const pb::SlotAddresses& message);

inline pb::Contact contact_of(const core::cluster::Profile& node) {
  pb::Contact contact;
  contact.set_node(node.id);
  contact.set_host(node.host);
  return contact;
}

/// With what another node needs in order to open a link to it.
inline pb::Contact full_contact_of(const core::cluster::Profile& node) {
  pb::Contact contact = contact_of(node);
  contact.set_address(node.address);
  contact.set_pool_bytes(node.pool_bytes);
  return contact;
}

inline core::cluster::Profile profile_of(const pb::Contact& contact, bool is_keeper = false) {
  return {contact.node(), contact.host(), contact.pool_bytes(), is_keeper, contact.address()};
}

pb::Holders to_message(const core::cluster::ChosenHolders& holders);
core::cluster::ChosenHolders from_message(const pb::Holders& message);

/// The context for a request about this cache: to the leader, or through it to a node.
pb::Context addressed(pb::Context context, const Key& cache, core::cluster::NodeId to = 0);

template <class Request>
Key cache_of(const Request& request) {
  return {request.context().address().cache_high(), request.context().address().cache_low()};
}

/// The node whose request the leader has passed on, or a link server has received.
template <class Request>
const pb::Contact& sender_of(const Request& request) {
  return request.context().address().from();
}

/// The caller's hint in the report of a request, if it gave one.
template <class Report>
std::optional<bool> reuse_in(const Report& report) {
  return report.has_reuse() ? std::optional(report.reuse()) : std::nullopt;
}

inline Duration remaining(const pb::Context& context) {
  return Duration(std::max<std::int64_t>(context.remaining_ns(), 0));
}

/// Leaves a request three quarters of the time, so that its sender can still act if no reply comes.
inline pb::Context shortened(pb::Context context) {
  context.set_remaining_ns(std::max<std::int64_t>(context.remaining_ns() / 4 * 3, 1));
  return context;
}

inline pb::Context context_for(Duration remaining) {
  pb::Context context;
  context.set_remaining_ns(remaining.count());
  return context;
}

bool are_valid_items(const std::string& items, std::size_t parts);
bool are_valid_parts(std::span<const std::uint64_t> part_bytes);
bool is_valid(const pb::History& history, std::size_t parts);
bool is_valid(const pb::Announce& announce, std::size_t parts);
bool is_valid(const pb::Found& found, std::size_t parts);

/// Whether a request about a cache of so many parts is safe to act on.
template <class Request>
bool is_valid(const Request& request, std::size_t parts) {
  if constexpr (requires { request.history(); }) {
    return is_valid(request.history(), parts);
  } else if constexpr (std::same_as<Request, pb::Filled>) {
    return are_valid_items(request.items(), parts) && !request.items().empty();
  } else if constexpr (requires { request.items(); }) {
    return are_valid_items(request.items(), parts);
  } else {
    return true;
  }
}

/// How many codes a reply may have. One that reports a failure may have fewer.
struct CodeCount {
  std::size_t least = 0;
  std::size_t most = SIZE_MAX;

  template <class Answer>
  [[nodiscard]] bool admits(const Answer& answer) const {
    if constexpr (requires { answer.codes(); }) {
      const std::size_t count = answer.codes().size() / sizeof(Code);
      return count <= most && (count >= least || answer.code() != 0);
    } else {
      return true;
    }
  }
};

template <class Request, class... Kinds>
concept OneOf = (std::same_as<Request, Kinds> || ...);

template <class Request>
CodeCount code_count_for(const Request& request) {
  if constexpr (OneOf<Request, pb::Lookup, pb::Reserve, pb::Remove, pb::Claim, pb::Filled,
                      pb::AskSlots, pb::Retain, pb::FindStored>) {
    return {items_of(request).size(), items_of(request).size()};
  } else if constexpr (OneOf<Request, pb::Lend>) {
    return {1, items_of(request).size()};
  } else {
    return {};
  }
}

inline Status malformed() {
  return {Code::internal_error, "a message between nodes was malformed"};
}

}  // namespace kvactor::messages
