#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include <endian.h>

#include "core/cluster/node.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::net {

/// The first bytes inside TLS, from the server and then from the client. A TLS 1.3 client ends its
/// handshake before the server has judged it, so this is how it learns that it is accepted.
///
/// Every version starts with these 24 bytes: the magic, then the link version and the sender's node
/// id, both big-endian.
using Greeting = std::array<char, 24>;

inline constexpr std::array<char, 8> greeting_magic{'k', 'v', 'a', 'c', 't', 'o', 'r', '\n'};
/// Changes with what follows the greeting: the traits, and then the protocol of CAF 0.17 and the
/// form that messages have in it.
inline constexpr std::uint64_t link_version = 3;

/// What each end says of itself, in one byte after its greeting.
struct Traits {
  /// A client sets one of these two. A server sets those that its port is for.
  bool carries_control = false;
  bool carries_blocks = false;
  /// Its `cluster.network` is "trusted".
  bool trusts_network = false;
  /// It is a fixed leader that listens on every address of that IP version.
  bool is_on_all_ipv4 = false;
  bool is_on_all_ipv6 = false;

  [[nodiscard]] char to_byte() const {
    return static_cast<char>((carries_control ? 1U : 0U) | (carries_blocks ? 2U : 0U) |
                             (trusts_network ? 4U : 0U) | (is_on_all_ipv4 ? 8U : 0U) |
                             (is_on_all_ipv6 ? 16U : 0U));
  }

  static Traits from_byte(char byte) {
    const auto has = [byte](unsigned bit) { return (static_cast<unsigned char>(byte) & bit) != 0; };
    return {has(1), has(2), has(4), has(8), has(16)};
  }
};

inline Greeting make_greeting(core::cluster::NodeId node, std::uint64_t version = link_version) {
  const std::array<std::uint64_t, 2> numbers{htobe64(version), htobe64(node)};
  Greeting greeting{};
  std::memcpy(greeting.data(), greeting_magic.data(), greeting_magic.size());
  std::memcpy(&greeting[greeting_magic.size()], numbers.data(), sizeof numbers);
  return greeting;
}

/// Gives the sender.
inline Result<core::cluster::NodeId> read_greeting(const Greeting& greeting) {
  std::array<std::uint64_t, 2> numbers{};
  std::memcpy(numbers.data(), &greeting[greeting_magic.size()], sizeof numbers);
  if (std::memcmp(greeting.data(), greeting_magic.data(), greeting_magic.size()) != 0 ||
      numbers[1] == 0) {
    return Status(Code::unreachable, "it speaks another protocol than kvactor's");
  }
  if (const std::uint64_t version = be64toh(numbers[0]); version != link_version) {
    return core::refuse(Code::incompatible, "its link version is {}, and this node's is {}",
                        version, link_version);
  }
  return core::cluster::NodeId{be64toh(numbers[1])};
}

}  // namespace kvactor::backends::net
