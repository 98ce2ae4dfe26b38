#pragma once

#include <compare>
#include <set>
#include <string_view>

#include <sys/types.h>

// UCX's sockets would live on in the host's children, where they would hide this process's death
// from its peers. UCX does not say which they are, so they are looked up in /proc.

namespace kvactor::backends::ucx {

struct Socket {
  int descriptor = -1;
  /// UCX closes its sockets unannounced, and the descriptor may then become one of the host's.
  ino_t inode = 0;

  auto operator<=>(const Socket&) const = default;
};
using Sockets = std::set<Socket>;

Sockets listening_sockets();
/// Those that are new since `before`, and whose port is in this address of a worker.
Sockets listeners_of(std::string_view address, const Sockets& before);
/// Those that an epoll set watches, directly or through other sets.
Sockets sockets_watched_by(int epoll);

/// A child closes them, whether it is forked or spawned.
void keep_from_children(const Sockets& sockets);

}  // namespace kvactor::backends::ucx
