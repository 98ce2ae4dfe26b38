#include "tests/soak/call.hpp"

#include <fmt/format.h>

namespace kvactor::soak {
namespace {

/// The calls are all valid, and no disk or network damages anything.
bool is_explained(Code code) {
  using enum Code;
  switch (code) {
    case unreachable:
    case overloaded:
    case not_leader:
    case sdk_timeout:
    case no_space:
    case miss:
    case cancelled:
    case session_ended:
    case voided:
    case not_written:
    case incomplete:
      return true;
    default:
      return !is_failure(code);
  }
}

}  // namespace

Call::Call(Engine& engine, OperationKind kind, std::size_t keys, const Options& options,
           Buffer* buffer, std::atomic<int>& open)
    : engine_(engine),
      kind_(kind),
      keys_(keys),
      external_id_(options.external_id.value_or(0)),
      buffer_(buffer),
      open_(open),
      freezes_(engine.own.freezes),
      deadline_(Clock::now() + options.timeout.value_or(call_timeout)) {
  ++open_;
}

void Call::claim() {
  if (is_complete_.exchange(true)) violate(fmt::format("a {} completed twice", to_string(kind_)));
}

void Call::check(Code code, const Status& status) const {
  if (is_explained(code) || (code == Code::shut_down && engine_.is_stopping)) return;
  violate(fmt::format("a {} gave {}, which no fault explains: {}", to_string(kind_),
                      to_string(code), status.message()));
}

void Call::complete(const Status& status, const Report* report) {
  claim();
  check(status.code(), status);
  std::span<const Code> codes;
  if (report != nullptr) {
    codes = report->codes;
    if (codes.size() != keys_) {
      violate(fmt::format("a {} of {} keys ended as {} with {} codes", to_string(kind_), keys_,
                          to_string(status.code()), codes.size()));
    }
  }
  for (const Code code : codes) {
    check(code, status);
    if (buffer_ != nullptr && status.ok() && is_failure(code)) {
      violate(
          fmt::format("a {} is ok, but has a block with {}", to_string(kind_), to_string(code)));
    }
  }
  if (external_id_ != 0 && status.labels().external_id != external_id_) {
    violate(fmt::format("a {} that ended as {} has another's external id", to_string(kind_),
                        to_string(status.code())));
  }
  ++engine_.board.calls.at(static_cast<std::size_t>(kind_))
        .at(static_cast<std::size_t>(status.code()));
  if (buffer_ != nullptr) buffer_->release(codes);
  --open_;
}

void Call::dropped() {
  claim();
  if (buffer_ != nullptr) buffer_->release({});
  --open_;
}

void Call::note_lateness() const {
  const auto late = std::chrono::floor<std::chrono::microseconds>(Clock::now() - deadline_).count();
  if (late <= 0 || freezes_ != engine_.own.freezes) return;
  const auto late_us = static_cast<std::uint64_t>(late);
  Count& latest = engine_.board.latest_us;
  for (std::uint64_t known = latest; known < late_us;) {
    if (latest.compare_exchange_weak(known, late_us)) return;
  }
}

}  // namespace kvactor::soak
