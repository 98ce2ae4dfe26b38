#include "backends/transport/socket_stream.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <functional>
#include <utility>

#include <sys/sendfile.h>
#include <sys/socket.h>

#include "backends/file/small_files.hpp"
#include "backends/process/signals.hpp"
#include "backends/transport/socket.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::net {
namespace {

using core::cluster::NodeId;
using core::link::Bytes;
using core::link::Path;
using core::link::Stream;
using Event = ReadinessLoop::Event;
using Watch = std::unique_ptr<ReadinessLoop::Watch>;

Status has_stopped() {
  return {Code::unreachable, "this node has stopped"};
}

std::string peer_address(int socket) {
  return Endpoint::peer_of(socket).address();
}

class TcpSocketStream final : public Stream {
 public:
  TcpSocketStream(Descriptor socket, Watch watch, NodeId peer, PoolFile pool)
      : socket_(std::move(socket)), watch_(std::move(watch)), peer_(peer), pool_(pool) {}

  [[nodiscard]] Path path() const override { return Path::tcp; }
  [[nodiscard]] NodeId peer() const override { return peer_; }
  [[nodiscard]] std::string address() const override { return address_; }

  Result<std::size_t> send(std::span<const Bytes> stretches, bool has_more) override {
    if (!is_usable()) return failure_;
    std::array<iovec, IOV_MAX> vectors;  // Only the part that is filled is read.
    msghdr message{};
    message.msg_iov = vectors.data();
    for (const Bytes stretch : stretches.first(std::min(stretches.size(), vectors.size()))) {
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): sendmsg only reads it
      vectors[message.msg_iovlen++] = {const_cast<std::byte*>(stretch.data()), stretch.size()};
    }
    return moved(sendmsg(socket_.get(), &message, MSG_NOSIGNAL | (has_more ? MSG_MORE : 0)));
  }

  Result<std::size_t> lend(Bytes in_pool, bool has_more) override {
    if (in_pool.size() < least_lent_bytes || !is_in_file(in_pool)) {
      return send({&in_pool, 1}, has_more);
    }
    if (!is_usable()) return failure_;
    off_t offset = in_pool.data() - pool_.bytes.data();
    const auto send_file = [&] {
      return moved(sendfile(socket_.get(), pool_.descriptor, &offset, in_pool.size()));
    };
    // `sendfile` has no flag against SIGPIPE. A loop's thread never takes that signal.
    if (ReadinessLoop::runs_on_this_thread()) return send_file();
    const BrokenPipeSilenced silenced;
    Result<std::size_t> sent = send_file();
    if (*sent != in_pool.size()) silenced.discard();
    return sent;
  }

  Result<std::size_t> receive(std::span<std::byte> room) override {
    if (!is_usable()) return failure_;
    const ssize_t got = recv(socket_.get(), room.data(), room.size(), 0);
    if (got != 0 || room.empty()) return moved(got);
    failure_ = Status(Code::unreachable, "it closed the connection");
    return failure_;
  }

  void expect_at_least(std::uint64_t size_bytes) override {
    const int mark = size_bytes >= wake_bytes ? static_cast<int>(wake_bytes) : 1;
    if (std::exchange(low_water_mark_, mark) == mark) return;
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof mark);
  }

  void when_readable(Ready ready) override { wait(Event::readable, std::move(ready)); }
  void when_writable(Ready ready) override { wait(Event::writable, std::move(ready)); }

 private:
  /// A shorter stretch is copied faster than its pages are looked up, and can share a packet.
  static constexpr std::size_t least_lent_bytes = 16_KiB;

  /// Waking the receiver for less took a quarter of a sender's time.
  static constexpr std::size_t wake_bytes = 1_MiB;

  [[nodiscard]] bool is_in_file(Bytes stretch) const {
    constexpr std::less_equal<> is_ordered;
    return pool_.descriptor >= 0 && is_ordered(pool_.bytes.data(), stretch.data()) &&
           is_ordered(stretch.data() + stretch.size(), pool_.bytes.data() + pool_.bytes.size());
  }

  bool is_usable() {
    if (failure_ && watch_->has_loop_stopped()) failure_ = has_stopped();
    return failure_.ok();
  }

  /// Turns the result of a system call into a count or a failure.
  Result<std::size_t> moved(ssize_t result) {
    if (result >= 0) return static_cast<std::size_t>(result);
    if (errno == EAGAIN || errno == EINTR) return std::size_t{0};
    failure_ = Status(Code::unreachable, cause(errno));
    return failure_;
  }

  void wait(Event event, Ready ready) {
    if (!failure_) return watch_->soon(event, std::move(ready));
    watch_->when(event, std::move(ready));
  }

  Descriptor socket_;
  Watch watch_;
  NodeId peer_;
  PoolFile pool_;
  int low_water_mark_ = 1;
  std::string address_ = peer_address(socket_.get());
  Status failure_;
};

class TlsSocketStream final : public Stream {
 public:
  TlsSocketStream(std::shared_ptr<TlsStream> tls, Watch watch, NodeId peer)
      : tls_(std::move(tls)), watch_(std::move(watch)), peer_(peer) {
    tls_->read_ahead(batch_bytes + 4_KiB);
  }

  [[nodiscard]] Path path() const override { return Path::tls; }
  [[nodiscard]] NodeId peer() const override { return peer_; }
  [[nodiscard]] std::string address() const override { return address_; }

  Result<std::size_t> send(std::span<const Bytes> stretches, bool has_more) override {
    if (watch_->has_loop_stopped()) return has_stopped();
    Unsealed rest{stretches};
    Progress progress = is_backed_up_ ? push() : Progress::done;
    while (progress == Progress::done && rest.skip_empty() && rest.taken_bytes < call_bytes) {
      progress = seal_next(rest);
      if (progress == Progress::done && tls_->unsent_bytes() >= batch_bytes) progress = push();
    }
    if (progress == Progress::done && (!has_more || rest.skip_empty())) progress = push();
    if (progress == Progress::failed) return failure();
    return rest.taken_bytes;
  }

  Result<bool> flush() override {
    if (watch_->has_loop_stopped()) return has_stopped();
    const Progress progress = push();
    if (progress == Progress::failed) return failure();
    return progress == Progress::done;
  }

  Result<std::size_t> receive(std::span<std::byte> room) override {
    if (watch_->has_loop_stopped()) return has_stopped();
    std::span<char> rest(reinterpret_cast<char*>(room.data()), room.size());
    Progress progress = Progress::blocked;
    do {
      tls_->became_readable();
      progress = tls_->read(rest);
    } while (progress == Progress::blocked && tls_->may_have_more());
    // The socket shows neither of these.
    if (tls_->has_unread() || progress == Progress::failed) watch_->hasten(Event::readable);
    // What came before a failure is delivered first. The next call fails.
    if (progress == Progress::failed && rest.size() == room.size()) return failure();
    return room.size() - rest.size();
  }

  void when_readable(Ready ready) override { wait(Event::readable, std::move(ready)); }
  void when_writable(Ready ready) override { wait(Event::writable, std::move(ready)); }

 private:
  using Progress = TlsStream::Progress;

  /// One system call moves this much, which stays in the core's cache while it is encrypted.
  static constexpr std::size_t batch_bytes = 256_KiB;
  /// Bounds the time that one `send` takes.
  static constexpr std::size_t call_bytes = 1_MiB;
  /// The most that a TLS record holds.
  static constexpr std::size_t record_bytes = 16_KiB;
  /// Shorter stretches are copied together, which costs less than a record for each.
  static constexpr std::size_t least_own_record_bytes = 8_KiB;

  /// What a `send` has not encrypted yet: `front`, and then `others`.
  struct Unsealed {
    std::span<const Bytes> others;
    Bytes front{};
    std::size_t taken_bytes = 0;

    /// Returns whether any bytes are left, which then start in `front`.
    bool skip_empty() {
      for (; front.empty() && !others.empty(); others = others.subspan(1)) front = others.front();
      return !front.empty();
    }

    std::span<const char> take(std::size_t most_bytes) {
      const Bytes taken = front.first(std::min(most_bytes, front.size()));
      front = front.subspan(taken.size());
      taken_bytes += taken.size();
      return {reinterpret_cast<const char*>(taken.data()), taken.size()};
    }
  };

  Progress seal_next(Unsealed& rest) {
    if (rest.front.size() >= least_own_record_bytes || rest.others.empty()) {
      return tls_->seal(rest.take(4 * record_bytes));
    }
    std::array<char, record_bytes> record;  // Only the part that is filled is read.
    std::size_t filled_bytes = 0;
    while (filled_bytes < record.size() && rest.skip_empty()) {
      const auto piece = rest.take(record.size() - filled_bytes);
      std::memcpy(&record[filled_bytes], piece.data(), piece.size());
      filled_bytes += piece.size();
    }
    return tls_->seal({record.data(), filled_bytes});
  }

  Progress push() {
    const Progress progress = tls_->failure() ? tls_->send_unsent() : Progress::failed;
    is_backed_up_ = progress != Progress::done;
    return progress;
  }

  [[nodiscard]] Status failure() const { return {Code::unreachable, tls_->failure().message()}; }

  void wait(Event event, Ready ready) {
    if (!tls_->failure() || (event == Event::readable && tls_->has_unread())) {
      return watch_->soon(event, std::move(ready));
    }
    watch_->when(event, std::move(ready));
  }

  std::shared_ptr<TlsStream> tls_;
  Watch watch_;
  NodeId peer_;
  std::string address_ = peer_address(tls_->descriptor());
  /// Whether the socket has refused encrypted bytes, which must go before any more are taken.
  bool is_backed_up_ = false;
};

}  // namespace

Result<std::unique_ptr<Stream>> make_tls_stream(std::shared_ptr<TlsStream> tls, NodeId peer,
                                                ReadinessLoop& loop) {
  prepare_for_blocks(tls->descriptor());
  auto watch = loop.watch(tls->descriptor());
  if (!watch) return watch.status();
  return std::unique_ptr<Stream>(
      std::make_unique<TlsSocketStream>(std::move(tls), *std::move(watch), peer));
}

Result<std::unique_ptr<Stream>> make_tcp_stream(Descriptor socket, NodeId peer, ReadinessLoop& loop,
                                                PoolFile pool) {
  prepare_for_blocks(socket.get());
  auto watch = loop.watch(socket.get());
  if (!watch) return watch.status();
  return std::unique_ptr<Stream>(
      std::make_unique<TcpSocketStream>(std::move(socket), *std::move(watch), peer, pool));
}

}  // namespace kvactor::backends::net
