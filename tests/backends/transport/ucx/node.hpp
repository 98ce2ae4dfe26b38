#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "backends/memory/shared_memory.hpp"
#include "backends/process/signals.hpp"
#include "backends/transport/socket_stream.hpp"
#include "backends/transport/ucx/upgrade.hpp"
#include "tests/rdma/guest.hpp"
#include "tests/support/bytes.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

// These tests run on real verbs in the virtual machine of `./dev test rdma`. Elsewhere UCX's TCP
// transport stands in on loopback, which kvactor itself never gives to UCX.

namespace kvactor::test {

using core::link::Bytes;
using core::link::Path;
using core::link::Stream;
using OwnedStream = std::unique_ptr<Stream>;

using AlterParameters = std::function<void(backends::ucx::Parameters&)>;

inline Result<std::shared_ptr<backends::Rdma>> start_for_test(
    const backends::UcxSettings& settings, const AlterParameters& alter = nullptr) {
  namespace ucx = backends::ucx;
  auto parameters = ucx::choose_parameters(
      settings, is_on_verbs() ? ucx::find_hardware() : ucx::Hardware{{{"lo", {}, ""}}, {}});
  if (!is_on_verbs()) {
    parameters->defaults["TLS"] = "tcp";
    parameters->pinnings = 0;
  }
  if (alter) alter(*parameters);
  return ucx::start_with(parameters, settings);
}

/// Bytes that differ for each seed, and repeat with a prime period.
inline std::vector<std::byte> pattern(std::size_t size_bytes, unsigned seed) {
  constexpr std::size_t period = 4093;
  std::vector<std::byte> bytes(size_bytes);
  std::minstd_rand random(seed + 1);
  for (std::size_t i = 0; i < std::min(period, size_bytes); ++i) {
    bytes[i] = static_cast<std::byte>(random());
  }
  for (std::size_t at = period; at < size_bytes; at += period) {
    std::memcpy(&bytes[at], bytes.data(), std::min(period, size_bytes - at));
  }
  return bytes;
}

/// Nothing else wakes the caller, so an event that the stream misses hangs the test.
inline void await(Stream& stream, void (Stream::*when)(Stream::Ready)) {
  const auto ready = std::make_shared<std::promise<void>>();
  (stream.*when)([ready] { ready->set_value(); });
  ready->get_future().wait();
}

inline Status send_all(Stream& stream, Bytes bytes, bool lends = false) {
  while (!bytes.empty()) {
    const auto taken = lends ? stream.lend(bytes, false) : stream.send({&bytes, 1}, false);
    if (!taken) return taken.status();
    if (*taken == 0) await(stream, &Stream::when_writable);
    bytes = bytes.subspan(*taken);
  }
  return {};
}

/// After a failure, the value is what had arrived.
inline Result<std::vector<std::byte>> receive_all(Stream& stream, std::size_t size_bytes,
                                                  std::size_t step_bytes = SIZE_MAX) {
  std::vector<std::byte> bytes(size_bytes);
  for (std::size_t filled = 0; filled < size_bytes;) {
    const auto got = stream.receive({&bytes[filled], std::min(step_bytes, size_bytes - filled)});
    if (!got) {
      bytes.resize(filled);
      return {got.status(), std::move(bytes)};
    }
    if (*got == 0) await(stream, &Stream::when_readable);
    filled += *got;
  }
  return bytes;
}

/// Whether these bytes arrive exactly.
inline bool carries(Stream& from, Stream& to, Bytes bytes, bool lends = false) {
  auto sent = std::async(std::launch::async, [&] { return send_all(from, bytes, lends); });
  const auto received = receive_all(to, bytes.size());
  return sent.get().ok() && same_bytes(*received, bytes);
}

/// For `Node::warnings`. A failure shows the lines.
inline auto is_no_line() {
  return Catch::Matchers::Equals(std::string());
}

/// The two ends of the connection on which two nodes meet.
inline std::array<int, 2> meeting_place() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) std::abort();
  return ends;
}

/// What a node has for RDMA: a pool, the upgrade with its thread, and a thread for streams.
class Node {
 public:
  explicit Node(backends::UcxSettings settings = {}, std::size_t pool_bytes = 4_MiB,
                const AlterParameters& alter = nullptr)
      : pool(*backends::map_shared_memory(pool_bytes)) {
    settings.pool = pool;
    settings.warn = [this](const std::string& line) {
      const std::lock_guard lock(mutex_);
      warnings_ += line + "\n";
    };
    rdma = start_for_test(settings, alter);
    const backends::SignalsBlocked blocked;
    stream_thread = std::thread([this] { loop_->run(); });
    if (rdma) ucx_thread = std::thread([this] { (*rdma)->run(); });
  }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() {
    stop_rdma();
    loop_->stop();
    stream_thread.join();
  }

  void stop_rdma() {
    if (!ucx_thread.joinable()) return;
    (*rdma)->stop();
    ucx_thread.join();
  }

  /// Exchanges offers over this socket, as the handshake does, and takes the socket over.
  std::future<Result<OwnedStream>> upgrade(int socket) {
    const auto outcome = std::make_shared<std::promise<Result<OwnedStream>>>();
    const auto offer = (*rdma)->offer(0, false);
    Greeting greeting{id, {}};
    if (offer) offer->bytes().copy(greeting.offer.data(), greeting.offer.size() - 1);
    send(socket, &greeting, sizeof greeting, MSG_NOSIGNAL);
    greeting = {};
    recv(socket, &greeting, sizeof greeting, MSG_WAITALL);
    std::string theirs = greeting.offer.data();

    auto tcp = backends::net::make_tcp_stream(
        backends::Descriptor([&] { return fcntl(socket, F_SETFL, O_NONBLOCK) == 0 ? socket : -1; }),
        greeting.node, *loop_, {});
    if (!offer || theirs.empty()) {
      outcome->set_value(std::move(tcp));
    } else {
      if (alter_offer) alter_offer(theirs);
      offer->complete(theirs, *std::move(tcp), std::chrono::steady_clock::now() + timeout,
                      [outcome](Result<OwnedStream> made) { outcome->set_value(std::move(made)); });
    }
    return outcome->get_future();
  }

  /// Puts these bytes at the front of the pool.
  Bytes store(Bytes bytes) const {
    std::memcpy(pool->bytes().data(), bytes.data(), bytes.size());
    return pool->bytes().first(bytes.size());
  }

  std::string warnings() const {
    const std::lock_guard lock(mutex_);
    return warnings_;
  }

  const core::cluster::NodeId id = std::random_device()() | 1U;
  std::shared_ptr<core::PoolMemory> pool;
  Result<std::shared_ptr<backends::Rdma>> rdma{nullptr};
  std::chrono::seconds timeout{120};
  /// Changes the other end's offer, before this node reads it.
  std::function<void(std::string&)> alter_offer;
  std::thread stream_thread;
  std::thread ucx_thread;

 private:
  struct Greeting {
    core::cluster::NodeId node = 0;
    std::array<char, 8192> offer{};
  };

  std::shared_ptr<backends::net::ReadinessLoop> loop_ = *backends::net::ReadinessLoop::open();
  mutable std::mutex mutex_;
  std::string warnings_;
};

struct Ends {
  Result<OwnedStream> near;
  Result<OwnedStream> far;

  [[nodiscard]] bool are_on(Path path) const {
    return near && far && (*near)->path() == path && (*far)->path() == path;
  }
  [[nodiscard]] bool work() const {
    const auto bytes = pattern(300_KiB, 1);
    return carries(**near, **far, bytes) && carries(**far, **near, bytes);
  }
};

inline Ends join(Node& near, Node& far) {
  const auto ends = meeting_place();
  auto far_end = std::async(std::launch::async, [&] { return far.upgrade(ends[1]).get(); });
  auto near_end = near.upgrade(ends[0]).get();
  return {std::move(near_end), far_end.get()};
}

/// A node in a child process. It must be made before this process starts UCX or a thread, and waits
/// for `meet`.
class Peer {
 public:
  using Body = std::function<void(Node&, int socket)>;

  explicit Peer(const Body& body) : ends_(meeting_place()) {
    child_ = start_child([&] {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      char first = 0;
      recv(ends_[1], &first, 1, MSG_PEEK);
      Node node;
      body(node, ends_[1]);
      return 0;
    });
    close(ends_[1]);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { kill(); }

  std::future<Result<OwnedStream>> meet(Node& node) const { return node.upgrade(ends_[0]); }

  void wait_until_frozen() const { waitpid(child_, nullptr, WUNTRACED); }
  void thaw() const { ::kill(child_, SIGCONT); }

  void kill() {
    if (child_ <= 0) return;
    ::kill(child_, SIGKILL);
    wait_for_child(std::exchange(child_, 0));
  }

 private:
  std::array<int, 2> ends_;
  pid_t child_ = 0;
};

}  // namespace kvactor::test
