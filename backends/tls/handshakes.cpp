#include "backends/tls/handshakes.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "backends/file/small_files.hpp"
#include "backends/transport/socket.hpp"

namespace kvactor::backends::net {
namespace {

using Progress = TlsStream::Progress;
using Role = TlsStream::Role;

/// Ports come and go with their nodes, so the list of slow ones starts afresh at this size.
constexpr std::size_t max_slow_addresses = 4096;

/// One attempt to make a link, which `Dial` hands on to `Handshake`.
struct Attempt {
  TlsContext context;
  core::cluster::NodeId node;
  Traits traits;
  Clock::time_point deadline;
  Duration overtime;
  std::function<void(Result<Link>)> then;
  /// See `Handshakes::slow_`. These two are set only for an outgoing connection.
  std::shared_ptr<std::set<std::string>> slow{};
  std::string address{};

  /// Reports the outcome once. It returns false, so that a task can end with `return end(...)`.
  bool end(Result<Link> outcome) {
    if (then) std::exchange(then, nullptr)(std::move(outcome));
    return false;
  }
};

/// Runs the TLS handshake and exchanges the greetings, on a connected socket.
class Handshake final : public SocketTask {
 public:
  Handshake(Attempt attempt, Descriptor socket, Role role)
      : attempt_(std::move(attempt)), socket_(std::move(socket)), role_(role) {
    const Greeting greeting = make_greeting(attempt_.node);
    *std::ranges::copy(greeting, ours_.begin()).out = attempt_.traits.to_byte();
  }

  [[nodiscard]] Wait wait() const override {
    const bool writes = stream_ ? stream_->has_unsent() : role_ == Role::client;
    return {stream_ ? stream_->descriptor() : socket_.get(),
            static_cast<short>(writes ? POLLIN | POLLOUT : POLLIN), attempt_.deadline};
  }

  bool advance() override {
    // The stream is made this late so that a silent connection costs no memory.
    if (!stream_)
      stream_ = std::make_shared<TlsStream>(attempt_.context, std::move(socket_), role_);
    stream_->became_readable();
    Progress progress = stream_->handshake();
    if (progress == Progress::done && role_ == Role::server) progress = stream_->write(unsent_);
    if (progress == Progress::done) progress = stream_->read(unread_);
    if (progress == Progress::done) {
      const auto other = read_greeting(theirs_);
      if (!other) return attempt_.end(other.status());
      if (*other == attempt_.node) {
        return attempt_.end(Status(Code::unreachable, "that is this node itself"));
      }
      progress = stream_->read(unread_traits_);
      const Traits traits = Traits::from_byte(their_traits_);
      if (progress == Progress::done) {
        if (Status status = check_purpose(traits); !status) return attempt_.end(std::move(status));
        progress = stream_->write(unsent_);
      }
      if (progress == Progress::done) {
        if (attempt_.slow && !is_in_overtime_) attempt_.slow->erase(attempt_.address);
        return attempt_.end(Link{stream_, *other, traits});
      }
    }
    return progress == Progress::blocked || attempt_.end(stream_->failure());
  }

  bool expire() override {
    const bool is_first_lapse =
        Clock::now() >= attempt_.deadline && !std::exchange(is_in_overtime_, true);
    if (is_first_lapse && (note_as_slow() || (stream_ && stream_->has_heard_hello()))) {
      attempt_.deadline += attempt_.overtime;
      return true;
    }
    return attempt_.end(Status(Code::unreachable,
                               "it took the connection, but did not answer within timeouts.peer: "
                               "it is frozen, or speaks another protocol than kvactor's"));
  }

 private:
  /// Returns whether the address was listed already.
  [[nodiscard]] bool note_as_slow() const {
    if (!attempt_.slow) return false;
    if (attempt_.slow->size() == max_slow_addresses) attempt_.slow->clear();
    return !attempt_.slow->insert(attempt_.address).second;
  }

  [[nodiscard]] Status check_purpose(const Traits& theirs) const {
    const Traits& client = role_ == Role::client ? attempt_.traits : theirs;
    const Traits& server = role_ == Role::client ? theirs : attempt_.traits;
    if (client.carries_control ? server.carries_control : server.carries_blocks) return {};
    return {Code::unreachable, client.carries_control ? "that is a node's port for blocks, and not "
                                                        "a leader's"
                                                      : "that port is not for blocks"};
  }

  Attempt attempt_;
  Descriptor socket_;
  Role role_;
  bool is_in_overtime_ = false;
  std::shared_ptr<TlsStream> stream_;
  /// The greeting, and then the traits.
  std::array<char, sizeof(Greeting) + 1> ours_{};
  Greeting theirs_{};
  char their_traits_ = 0;
  std::span<const char> unsent_{ours_};
  std::span<char> unread_{theirs_};
  std::span<char> unread_traits_{&their_traits_, 1};
};

/// Tries the endpoints in turn, each with an equal share of the time that is left.
class Dial final : public SocketTask {
 public:
  Dial(PollLoop& poll_loop, Attempt attempt, std::vector<Endpoint> endpoints)
      : poll_loop_(poll_loop), attempt_(std::move(attempt)), endpoints_(std::move(endpoints)) {}

  /// `error` is the `errno` of the previous endpoint, which is reported if none is left.
  bool try_next(int error) {
    while (next_ < endpoints_.size()) {
      const auto now = Clock::now();
      const auto endpoints_left = static_cast<std::int64_t>(endpoints_.size() - next_);
      deadline_ = now + (attempt_.deadline - now) / endpoints_left;
      socket_ = start_connecting(endpoints_[next_++]);
      if (socket_) return true;
      error = errno;
    }
    return attempt_.end(Status(Code::unreachable, cause(error)));
  }

  [[nodiscard]] Wait wait() const override { return {socket_.get(), POLLOUT, deadline_}; }

  bool advance() override {
    if (const int error = connect_error(socket_); error != 0) return try_next(error);
    attempt_.address = endpoints_[next_ - 1].address();
    poll_loop_.add(std::make_shared<Handshake>(attempt_, std::move(socket_), Role::client));
    return false;
  }

  bool expire() override { return try_next(ETIMEDOUT); }

 private:
  PollLoop& poll_loop_;
  Attempt attempt_;
  std::vector<Endpoint> endpoints_;
  std::size_t next_ = 0;
  Descriptor socket_;
  Clock::time_point deadline_;
};

}  // namespace

Status cannot_reach(const std::string& address, const Status& cause) {
  return core::refuse(cause.code(), "cannot reach {}: {}", address, cause.message());
}

Handshakes::Handshakes(PollLoop& poll_loop, TlsContext context, core::cluster::NodeId node,
                       Traits traits, Duration timeout, std::function<void(Link)> accepted)
    : poll_loop_(poll_loop),
      context_(std::move(context)),
      node_(node),
      traits_(traits),
      timeout_(timeout),
      accepted_(std::move(accepted)) {}

void Handshakes::dial(std::vector<Endpoint> endpoints, Clock::time_point deadline,
                      std::function<void(Result<Link>)> then) {
  Traits traits = traits_;
  if (traits.carries_control) traits.carries_blocks = false;
  auto task = std::make_shared<Dial>(poll_loop_,
                                     Attempt{context_, node_, traits, deadline,
                                             overtime_timeouts * timeout_, std::move(then), slow_},
                                     std::move(endpoints));
  if (task->try_next(EDESTADDRREQ)) poll_loop_.add(std::move(task));
}

void Handshakes::serve(Descriptor connection) {
  forget_ended();
  if (pending_.size() >= max_pending) make_room();
  const auto then = [accepted = accepted_](Result<Link> link) {
    if (link) accepted(*std::move(link));
  };
  const auto task =
      std::make_shared<Handshake>(Attempt{context_, node_, traits_, Clock::now() + timeout_,
                                          overtime_timeouts * timeout_, then},
                                  std::move(connection), Role::server);
  pending_.emplace_back(task);
  poll_loop_.add(task);
}

bool Handshakes::make_room() {
  forget_ended();
  if (pending_.empty()) return false;
  poll_loop_.remove(pending_.front().lock());
  pending_.pop_front();
  return true;
}

void Handshakes::forget_ended() {
  std::erase_if(pending_, [](const auto& task) { return task.expired(); });
}

}  // namespace kvactor::backends::net
