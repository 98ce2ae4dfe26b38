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
/// Changes with what follows the greeting, which is the protocol of CAF 0.17 and the form
/// that messages have in it.
inline constexpr std::uint64_t link_version = 2;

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
