#include "actors/links/connection.hpp"

#include "actors/base/lent_thread.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "core/pool/item_lists.hpp"

namespace kvactor::actors {
namespace {

constexpr std::uint64_t ready_turn_bytes = 1_MiB;
constexpr std::uint64_t other_turn_bytes = 16_KiB;
/// Enough for a request's way through a node, and its answer's way back.
constexpr int turns_per_readiness = 32;

}  // namespace

Connection::Connection(LinkEnd end, messages::LinkServerActor owner, Listener& listener)
    : end_(std::move(end)),
      owner_(std::move(owner)),
      listener_(listener),
      sender_(*end_.stream),
      receiver_(*end_.stream, end_.setup->copier) {}

void Connection::send(const pb::Frame& frame, core::link::PayloadPointer payload,
                      core::link::Sender::Sent sent) {
  sender_.add(frame.SerializeAsString(), std::move(payload), std::move(sent));
}

void Connection::expect_payload(core::link::PayloadPointer payload, bool is_patient) {
  const std::uint64_t size_bytes = core::bytes_of(payload->items, payload->part_bytes);
  patient_until_bytes_ = is_patient ? receiver_.payload_bytes() + size_bytes : 0;
  expected_ = Expected::payload;
  payload_ = std::move(payload);
}

void Connection::expect_nothing_useful() {
  expected_ = Expected::rubbish;
  patient_until_bytes_ = 0;
  payload_ = nullptr;
}

void Connection::fail(const Status& cause, bool is_silent) {
  if (!failure_) return;
  failure_ = core::refuse(cause.code(), "the link to the node at {} has failed: {}",
                          stream().address(), cause.message());
  if (cause.code() == Code::checksum_mismatch) setup().counters->damaged_transmissions.add(1);
  tell(end_.pool, messages::LinkEnded{stream().peer(), end_.id,
                                      is_silent ? std::optional(failure_) : std::nullopt});
}

void Connection::drive() {
  drive(other_turn_bytes);
}

void Connection::look() {
  may_have_frame_ = true;
  drive(core::small_load_bytes, true);
}

void Connection::ready(messages::StreamReady notice) {
  (notice.is_readable ? awaits_readable_ : awaits_writable_) = false;
  may_have_frame_ = may_have_frame_ || notice.is_readable;
  drive(ready_turn_bytes);
}

void Connection::drive(std::uint64_t budget_bytes, bool tries_anyway) {
  const std::uint64_t sent_before = sender_.payload_bytes();
  const std::uint64_t received_before = receiver_.payload_bytes();
  for (const std::uint64_t limit = receiver_.stream_bytes() + budget_bytes; failure_;) {
    const bool may_receive =
        (tries_anyway || !awaits_readable_) && (expected_ != Expected::frame || may_have_frame_);
    receiver_.allow(may_receive ? limit - std::min(limit, receiver_.stream_bytes()) : 0);
    if (!read()) break;
  }
  if (!receiver_.failure()) fail(receiver_.failure());
  if (failure_ && !awaits_writable_) {
    const Result<bool> is_written = sender_.write(budget_bytes);
    if (!is_written) fail(is_written.status());
    if (is_written && !*is_written) await_stream(false);
  }
  setup().counters->sent_bytes.add(sender_.payload_bytes() - sent_before);
  setup().counters->received_bytes.add(receiver_.payload_bytes() - received_before);
  if (!failure_) {
    if (!std::exchange(has_reported_failure_, true)) listener_.broke(failure_);
  } else if (expected_ != Expected::nothing && !awaits_readable_) {
    await_stream(true);
  }
}

bool Connection::read() {
  if (expected_ == Expected::rubbish) receiver_.discard();
  if (expected_ == Expected::payload) {
    if (!receiver_.read_payload(*payload_)) return false;
    if (payload_->failure == Code::checksum_mismatch)
      setup().counters->damaged_transmissions.add(1);
    expected_ = Expected::nothing;
    payload_ = nullptr;
    listener_.filled();
    return true;
  }
  if (expected_ != Expected::frame) return false;
  const std::optional<core::link::Bytes> bytes = receiver_.read_message();
  may_have_frame_ = false;
  if (!bytes) return false;
  pb::Frame frame;
  if (!frame.ParseFromArray(bytes->data(), static_cast<int>(bytes->size()))) {
    fail({Code::unreachable, messages::malformed().message()});
    return false;
  }
  expected_ = Expected::nothing;
  listener_.heard(frame);
  return true;
}

void Connection::await_stream(bool is_to_read) {
  (is_to_read ? awaits_readable_ : awaits_writable_) = true;
  auto ready = [owner = owner_, is_to_read] {
    const LentThread here(*caf::actor_cast<untyped::Address>(owner)->home_system,
                          turns_per_readiness);
    tell(owner, messages::StreamReady{is_to_read});
  };
  if (!is_to_read) return end_.stream->when_writable(std::move(ready));
  const std::uint64_t here_bytes = receiver_.payload_bytes() + receiver_.buffered_bytes();
  end_.stream->expect_at_least(patient_until_bytes_ - std::min(patient_until_bytes_, here_bytes));
  end_.stream->when_readable(std::move(ready));
}

}  // namespace kvactor::actors
