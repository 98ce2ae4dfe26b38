#include "backends/transport/ucx/sockets.hpp"

#include <cstdlib>
#include <fstream>
#include <string>

#include <absl/strings/numbers.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/file/posix_file.hpp"
#include "backends/process/fork.hpp"

namespace kvactor::backends::ucx {
namespace {

/// Zero unless it is a socket.
ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

bool is_open(const Socket& socket) {
  return inode_of(socket.descriptor) == socket.inode;
}

/// `ForkGuard` guards it. Never destroyed, since the host may fork while it exits.
Sockets* kept = nullptr;

void close_in_child() {
  for (const Socket& socket : *kept) {
    if (is_open(socket)) close(socket.descriptor);
  }
}

}  // namespace

Sockets listening_sockets() {
  Sockets found;
  for (const std::string& name : names_in("/proc/self/fd")) {
    int descriptor = -1;
    if (!absl::SimpleAtoi(name, &descriptor)) continue;
    int listens = 0;
    socklen_t size = sizeof listens;
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0) continue;
    if (const ino_t inode = inode_of(descriptor); listens != 0 && inode != 0) {
      found.insert({descriptor, inode});
    }
  }
  return found;
}

Sockets listeners_of(std::string_view address, const Sockets& before) {
  Sockets found = listening_sockets();
  std::erase_if(found, [&](const Socket& socket) {
    // Both families have the port in the same place.
    sockaddr_in6 name{};
    socklen_t size = sizeof name;
    if (before.contains(socket) ||
        getsockname(socket.descriptor, reinterpret_cast<sockaddr*>(&name), &size) != 0 ||
        (name.sin6_family != AF_INET && name.sin6_family != AF_INET6)) {
      return true;
    }
    const std::string_view port(reinterpret_cast<const char*>(&name.sin6_port), sizeof(in_port_t));
    return address.find(port) == address.npos;
  });
  return found;
}

Sockets sockets_watched_by(int epoll) {
  Sockets found;
  std::ifstream listing("/proc/self/fdinfo/" + std::to_string(epoll));
  for (std::string line; std::getline(listing, line);) {
    if (!line.starts_with("tfd:")) continue;
    const auto descriptor = static_cast<int>(std::strtol(line.c_str() + 4, nullptr, 10));
    if (const ino_t inode = inode_of(descriptor); inode != 0) {
      found.insert({descriptor, inode});
    } else {
      found.merge(sockets_watched_by(descriptor));
    }
  }
  return found;
}

void keep_from_children(const Sockets& sockets) {
  const ForkGuard guard;
  if (kept == nullptr) {
    kept = new Sockets;
    pthread_atfork(nullptr, nullptr, close_in_child);
  }
  std::erase_if(*kept, [](const Socket& socket) { return !is_open(socket); });
  for (const Socket& socket : sockets) {
    if (kept->insert(socket).second) fcntl(socket.descriptor, F_SETFD, FD_CLOEXEC);
  }
}

}  // namespace kvactor::backends::ucx
