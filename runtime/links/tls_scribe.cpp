#include "runtime/links/tls_scribe.hpp"

#include <exception>
#include <utility>

#include <caf/io/basp_broker.hpp>

#include "kvactor/units.hpp"
#include "runtime/links/scheduler.hpp"

namespace kvactor::detail {
namespace {

using caf::io::network::operation;

/// Far above any message of the runtime's. BASP's header could ask for 4 GiB.
constexpr std::size_t max_message_bytes = 1_GiB;
/// A larger buffer is freed after use, since a leader has many links and each sees a large message
/// now and then.
constexpr std::size_t kept_buffer_bytes = 1_MiB;

void recycle(std::vector<char>& buffer) {
  buffer.clear();
  if (buffer.capacity() > kept_buffer_bytes) buffer.shrink_to_fit();
}

}  // namespace

TlsScribe::Events::Events(Multiplexer& multiplexer, int descriptor, TlsScribe& scribe)
    : event_handler(multiplexer, descriptor), multiplexer_(multiplexer), scribe_(scribe) {}

TlsScribe::Events::~Events() {
  fd_ = caf::io::network::invalid_native_socket;
}

void TlsScribe::Events::handle_event(caf::io::network::operation operation) {
  const auto lock = multiplexer_.lock_links();
  if (!scribe_.stream_) return;
  if (operation == operation::read) {
    scribe_.stream_->became_readable();
    return scribe_.receive();
  }
  const Progress progress = operation == operation::write ? scribe_.send() : Progress::failed;
  if (progress == Progress::failed) return scribe_.close_now();
  scribe_.await_room(progress == Progress::blocked);
}

TlsScribe::TlsScribe(Multiplexer& multiplexer, caf::io::connection_handle handle,
                     std::shared_ptr<backends::net::TlsStream> stream, std::function<void()> closed)
    : scribe(handle),
      stream_(std::move(stream)),
      events_(multiplexer, stream_->descriptor(), *this),
      closed_(std::move(closed)) {}

void TlsScribe::receive() {
  offer_turns(events_.backend());
  while (stream_) {
    const Progress progress = read_message();
    if (progress == Progress::blocked) return;
    if (progress == Progress::failed) return close_now();
  }
}

TlsScribe::Progress TlsScribe::read_message() try {
  if (received_.empty()) {
    if (wanted_bytes_ == 0 || wanted_bytes_ > max_message_bytes) return Progress::failed;
    received_.resize(wanted_bytes_);
    unfilled_ = received_;
  }
  const Progress progress = stream_->read(unfilled_);
  if (progress == Progress::done) {
    consume(&events_.backend(), received_.data(), received_.size());
    recycle(received_);
  }
  return progress;
} catch (const std::exception&) {
  return Progress::failed;
}

void TlsScribe::close_now() {
  if (!stream_) return;
  // This is a direct call. With a message, the broker would keep routing to this link until it had
  // handled that.
  if (auto* broker = static_cast<caf::io::basp_broker*>(parent())) {
    broker->connection_cleanup(hdl(), caf::sec::none);
  }
  graceful_shutdown();
}

void TlsScribe::configure_read(caf::io::receive_policy::config policy) {
  if (std::exchange(wanted_bytes_, policy.second) == 0) add_to_loop();
}

void TlsScribe::flush() {
  if (!stream_ || awaits_room_ || queued_.empty()) return;
  if (send() == Progress::done) return;
  // A failure is handled after the next poll, since the broker may be iterating over its links now.
  events_.backend().dispatch([self = caf::intrusive_ptr(this)] {
    if (self->stream_) self->await_room(true);
  });
}

TlsScribe::Progress TlsScribe::send() {
  Progress progress = stream_->write(unsent_);
  while (progress == Progress::done) {
    recycle(sending_);
    if (queued_.empty()) break;
    sending_.swap(queued_);
    unsent_ = sending_;
    progress = stream_->write(unsent_);
  }
  return progress;
}

void TlsScribe::await_room(bool awaits) {
  if (std::exchange(awaits_room_, awaits) == awaits) return;
  if (awaits) {
    events_.backend().add(operation::write, events_.fd(), &events_);
  } else {
    events_.backend().del(operation::write, events_.fd(), &events_);
  }
}

void TlsScribe::graceful_shutdown() {
  if (!stream_) return;
  await_room(false);
  // The multiplexer uses the socket and `events_` until its current round has ended.
  events_.backend().post([self = caf::io::scribe_ptr(this), stream = std::move(stream_)] {});
  detach(&events_.backend(), false);
  std::exchange(closed_, nullptr)();
}

void TlsScribe::add_to_loop() {
  if (stream_) events_.backend().add(operation::read, events_.fd(), &events_);
}

void TlsScribe::remove_from_loop() {
  events_.passivate();
}

}  // namespace kvactor::detail
