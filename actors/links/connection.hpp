#pragma once

#include <cstdint>
#include <memory>

#include "actors/links/links.hpp"
#include "core/link/receiver.hpp"
#include "core/link/sender.hpp"

namespace kvactor::actors {

/// Drives the stream of either end of a link, within the turns of the actor that owns it.
///
/// Most bytes move in turns that the stream's own thread takes when it finds the stream ready. Any
/// other turn moves only a little, since it may be on the scheduler or on a caller's thread.
class Connection {
 public:
  /// Its functions are called only from within `drive`, `look` and `ready`.
  class Listener {
   public:
    virtual ~Listener() = default;

    /// After each of these two, nothing more is read until the listener says what comes next.
    virtual void heard(pb::Frame& frame) = 0;
    virtual void filled() = 0;
    /// The stream has failed, or has carried nonsense. The cause names the other node's address.
    virtual void broke(const Status& cause) = 0;
  };

  Connection(LinkEnd end, messages::LinkServerActor owner, Listener& listener);

  [[nodiscard]] const LinkSetup& setup() const { return *end_.setup; }
  [[nodiscard]] const core::link::Stream& stream() const { return *end_.stream; }
  /// Whether the stream has taken all that was to be sent.
  [[nodiscard]] bool is_all_sent() const { return sender_.is_idle(); }
  [[nodiscard]] bool has_queued() const { return sender_.queued() != 0; }
  /// It grows whenever a byte moves in either direction.
  [[nodiscard]] std::uint64_t moved_bytes() const {
    return sender_.stream_bytes() + receiver_.stream_bytes();
  }

  // These only take note. The owner calls `drive` at the end of its turn.

  void send(const pb::Frame& frame, core::link::PayloadPointer payload = nullptr,
            core::link::Sender::Sent sent = nullptr);
  void expect_frame() { expected_ = Expected::frame; }
  /// With `is_patient`, it sleeps until much of the payload is there, which looks like silence.
  void expect_payload(core::link::PayloadPointer payload, bool is_patient = false);
  /// Drops all that arrives from now on.
  void expect_nothing_useful();
  /// Tells the pool that the other end is busy with the request.
  void report_held_up() const { tell(end_.pool, messages::LinkHeldUp{stream().peer(), end_.id}); }
  /// Ends the link. With `is_silent`, the pool lets further requests to that node fail for a time.
  void fail(const Status& cause, bool is_silent = false);

  void drive();
  /// Like `drive`, but it also tries a stream that has not been reported as readable.
  void look();
  void ready(messages::StreamReady notice);

 private:
  enum class Expected : std::uint8_t { nothing, frame, payload, rubbish };

  void drive(std::uint64_t budget_bytes, bool tries_anyway = false);
  /// Returns whether it has finished something.
  bool read();
  void await_stream(bool is_to_read);

  LinkEnd end_;
  const messages::LinkServerActor owner_;
  Listener& listener_;
  core::link::Sender sender_;
  core::link::Receiver receiver_;
  Expected expected_ = Expected::nothing;
  core::link::PayloadPointer payload_;
  /// What the receiver's count of payload will be after a patient payload, or 0.
  std::uint64_t patient_until_bytes_ = 0;
  bool awaits_readable_ = false;
  bool awaits_writable_ = false;
  /// Trying a stream for a message that is unlikely to be there would only cost a system call.
  bool may_have_frame_ = false;
  Status failure_;
  bool has_reported_failure_ = false;
};

}  // namespace kvactor::actors
