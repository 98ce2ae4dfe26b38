#include "backends/transport/pool_passing.hpp"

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

using Pool = std::shared_ptr<core::PoolMemory>;

/// One byte, and room for exactly one descriptor beside it.
struct DescriptorMessage {
  DescriptorMessage() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

void send_descriptor(const Descriptor& socket, int descriptor) {
  DescriptorMessage message;
  cmsghdr rights{};
  rights.cmsg_len = CMSG_LEN(sizeof descriptor);
  rights.cmsg_level = SOL_SOCKET;
  rights.cmsg_type = SCM_RIGHTS;
  std::memcpy(message.control.data(), &rights, sizeof rights);
  std::memcpy(&message.control[CMSG_LEN(0)], &descriptor, sizeof descriptor);
  sendmsg(socket.get(), &message.header, MSG_NOSIGNAL);
}

Descriptor receive_descriptor(const Descriptor& socket) {
  return Descriptor([&] {
    DescriptorMessage message;
    int descriptor = -1;
    if (recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC) != 1) return descriptor;
    const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS &&
        rights->cmsg_len == CMSG_LEN(sizeof descriptor)) {
      std::memcpy(&descriptor, &message.control[CMSG_LEN(0)], sizeof descriptor);
    }
    return descriptor;
  });
}

class PoolSender final : public ConnectionHandler {
 public:
  explicit PoolSender(Descriptor pool) : pool_(std::move(pool)) {}

  void serve(Descriptor connection) override {
    if (is_peer_this_user(connection)) send_descriptor(connection, pool_.get());
  }

 private:
  Descriptor pool_;
};

Status no_pool(const std::string& path, const std::string& why) {
  return core::refuse(Code::unreachable, "cannot get a neighbour's pool from {}: {}", path, why);
}

class Fetch final : public SocketTask {
 public:
  Fetch(Descriptor socket, std::string path, Clock::time_point deadline,
        std::function<void(Result<Pool>)> then)
      : socket_(std::move(socket)),
        path_(std::move(path)),
        deadline_(deadline),
        then_(std::move(then)) {}

  [[nodiscard]] Wait wait() const override { return {socket_.get(), POLLIN, deadline_}; }

  bool advance() override {
    const Descriptor pool = receive_descriptor(socket_);
    if (!pool) return end(no_pool(path_, "no descriptor arrived"));
    return end(map_borrowed_memory(pool.get()));
  }

  bool expire() override { return end(no_pool(path_, "it did not answer within timeouts.peer")); }

 private:
  bool end(Result<Pool> outcome) {
    if (then_) std::exchange(then_, nullptr)(std::move(outcome));
    return false;
  }

  Descriptor socket_;
  std::string path_;
  Clock::time_point deadline_;
  std::function<void(Result<Pool>)> then_;
};

}  // namespace

std::string pool_socket_name(core::cluster::NodeId node) {
  return socket_name(node, "pool");
}

Result<std::shared_ptr<ConnectionHandler>> make_pool_sender(int pool) {
  const std::string path = path_of(pool);
  Descriptor read_only([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  if (!read_only) {
    return core::refuse_errno(errno, Code::out_of_resources, "cannot share the pool: {}", path);
  }
  return std::shared_ptr<ConnectionHandler>(std::make_shared<PoolSender>(std::move(read_only)));
}

void fetch_pool(PollLoop& poll_loop, const HostFolder& folder, core::cluster::NodeId owner,
                Clock::time_point deadline, std::function<void(Result<Pool>)> then) {
  const std::string name = pool_socket_name(owner);
  const std::string path = folder.path_of(name);
  const auto endpoint = folder.endpoint(name);
  if (!endpoint) return then(no_pool(path, endpoint.message()));
  Descriptor socket = start_connecting(*endpoint);
  if (!socket) return then(no_pool(path, cause(errno)));
  if (!is_peer_this_user(socket)) return then(no_pool(path, "it is another user's"));
  poll_loop.add(std::make_shared<Fetch>(std::move(socket), path, deadline, std::move(then)));
}

}  // namespace kvactor::backends::net
