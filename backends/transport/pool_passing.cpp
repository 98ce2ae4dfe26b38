#include "backends/transport/pool_passing.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "backends/memory/shared_memory.hpp"
#include "backends/transport/socket.hpp"
#include "core/devices/system_error.hpp"

namespace kvactor::backends::net {
namespace {

using core::shared_index::MappedPool;

/// The pool's descriptor, and its index's.
using Memfds = std::array<int, 2>;

/// The number of a mapping, and room for exactly its descriptors beside it.
struct PoolMessage {
  PoolMessage() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(Memfds));
  }
  PoolMessage(const PoolMessage&) = delete;
  PoolMessage& operator=(const PoolMessage&) = delete;

  std::uint64_t mapping = 0;
  iovec data{&mapping, sizeof mapping};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Memfds))> control{};
  msghdr header{};
};

bool send_pool(const Descriptor& socket, std::uint64_t mapping, const Memfds& memfds) {
  PoolMessage message;
  message.mapping = mapping;
  cmsghdr rights{};
  rights.cmsg_len = CMSG_LEN(sizeof memfds);
  rights.cmsg_level = SOL_SOCKET;
  rights.cmsg_type = SCM_RIGHTS;
  std::memcpy(message.control.data(), &rights, sizeof rights);
  std::memcpy(&message.control[CMSG_LEN(0)], memfds.data(), sizeof memfds);
  return sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) == sizeof mapping;
}

struct ReceivedPool {
  std::uint64_t mapping = 0;
  Descriptor pool;
  Descriptor index;
};

/// A descriptor that has not arrived is left empty.
ReceivedPool receive_pool(const Descriptor& socket) {
  PoolMessage message;
  Memfds memfds{-1, -1};
  Descriptor pool([&] {
    if (recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC) <= 0) return -1;
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
      std::memcpy(memfds.data(), &message.control[CMSG_LEN(0)],
                  std::min(rights->cmsg_len - CMSG_LEN(0), sizeof memfds));
    }
    return memfds[0];
  });
  return {message.mapping, std::move(pool), Descriptor([&] { return memfds[1]; })};
}

/// Waits until the other end has closed the socket of a mapping.
class MappingWatch final : public SocketTask {
 public:
  MappingWatch(Descriptor socket, std::uint64_t mapping, MappingChanged changed)
      : socket_(std::move(socket)), mapping_(mapping), changed_(std::move(changed)) {}

  /// With no events asked for, only a hang-up or an error makes the socket ready.
  [[nodiscard]] Wait wait() const override { return {socket_.get(), 0}; }

  [[nodiscard]] const Descriptor& socket() const { return socket_; }

  bool advance() override {
    changed_(mapping_, false);
    return false;
  }

  /// The report has thrown, and is tried again.
  bool expire() override { return true; }

 private:
  Descriptor socket_;
  std::uint64_t mapping_;
  MappingChanged changed_;
};

class PoolSender final : public ConnectionHandler {
 public:
  PoolSender(PollLoop& poll_loop, Descriptor pool, Descriptor index, MappingChanged changed)
      : poll_loop_(poll_loop),
        pool_(std::move(pool)),
        index_(std::move(index)),
        changed_(std::move(changed)) {}

  void serve(Descriptor connection) override {
    if (!is_peer_this_user(connection)) return;
    const std::uint64_t mapping = ++last_mapping_;
    // The watch comes first, so that no failure leaves a mapping without one.
    const auto watch = std::make_shared<MappingWatch>(std::move(connection), mapping, changed_);
    poll_loop_.add(watch);
    changed_(mapping, true);
    if (!send_pool(watch->socket(), mapping, {pool_.get(), index_.get()})) {
      shutdown(watch->socket().get(), SHUT_RDWR);
    }
  }

 private:
  PollLoop& poll_loop_;
  Descriptor pool_;
  Descriptor index_;
  MappingChanged changed_;
  std::uint64_t last_mapping_ = 0;
};

Status no_pool(const std::string& path, const std::string& why) {
  return core::refuse(Code::unreachable, "cannot get a neighbour's pool from {}: {}", path, why);
}

class Fetch final : public SocketTask {
 public:
  struct Order {
    core::cluster::NodeId owner = 0;
    bool is_writable = false;
    std::string path;
    Clock::time_point deadline;
    std::function<void(Result<MappedPool>)> then;
  };

  Fetch(Descriptor socket, Order order) : socket_(std::move(socket)), order_(std::move(order)) {}

  [[nodiscard]] Wait wait() const override { return {socket_.get(), POLLIN, order_.deadline}; }

  bool advance() override {
    const ReceivedPool received = receive_pool(socket_);
    if (!received.index) return end(no_pool(order_.path, "no descriptor arrived"));
    auto memory =
        map_borrowed_memory(received.pool.get(), received.index.get(), order_.is_writable);
    if (!memory) return end(memory.status());
    // The members are in this order so that the socket is closed after the pool is unmapped.
    struct Held {
      Descriptor socket;
      std::shared_ptr<core::PoolMemory> memory;
    };
    const auto held = std::make_shared<Held>(Held{std::move(socket_), std::move(*memory)});
    const auto has_owner = [socket = held->socket.get()] {
      pollfd hang_up{socket, 0, 0};
      return poll(&hang_up, 1, 0) == 0;
    };
    return end(MappedPool{order_.owner, {held, held->memory.get()}, received.mapping, has_owner});
  }

  bool expire() override {
    return end(no_pool(order_.path, "it did not answer within timeouts.peer"));
  }

 private:
  bool end(Result<MappedPool> outcome) {
    if (order_.then) std::exchange(order_.then, nullptr)(std::move(outcome));
    return false;
  }

  Descriptor socket_;
  Order order_;
};

}  // namespace

std::string pool_socket_name(core::cluster::NodeId node) {
  return socket_name(node, "pool");
}

Result<std::shared_ptr<ConnectionHandler>> make_pool_sender(PollLoop& poll_loop,
                                                            const core::PoolMemory& pool,
                                                            MappingChanged changed) {
  Descriptor writable([&] { return fcntl(pool.descriptor(), F_DUPFD_CLOEXEC, 0); });
  const std::string path = path_of(pool.index()->descriptor());
  Descriptor index([&] { return writable ? open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1; });
  if (!index) {
    return core::refuse_errno(errno, Code::out_of_resources, "cannot share the pool: {}", path);
  }
  return std::shared_ptr<ConnectionHandler>(std::make_shared<PoolSender>(
      poll_loop, std::move(writable), std::move(index), std::move(changed)));
}

void fetch_pool(PollLoop& poll_loop, const HostFolder& folder, core::cluster::NodeId owner,
                bool is_writable, Clock::time_point deadline,
                std::function<void(Result<MappedPool>)> then) {
  const std::string name = pool_socket_name(owner);
  const std::string path = folder.path_of(name);
  const auto endpoint = folder.endpoint(name);
  if (!endpoint) return then(no_pool(path, endpoint.message()));
  Descriptor socket = start_connecting(*endpoint);
  if (!socket) return then(no_pool(path, cause(errno)));
  if (!is_peer_this_user(socket)) return then(no_pool(path, "it is another user's"));
  poll_loop.add(std::make_shared<Fetch>(
      std::move(socket), Fetch::Order{owner, is_writable, path, deadline, std::move(then)}));
}

}  // namespace kvactor::backends::net
