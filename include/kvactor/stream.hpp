#pragma once

#include <cstddef>
#include <cstdint>

// What `cudaStream_t` and `cudaEvent_t` point to, so that they can be passed without a CUDA header.
struct CUstream_st;  // NOLINT(readability-identifier-naming)
struct CUevent_st;   // NOLINT(readability-identifier-naming)

namespace kvactor {

/// A `cudaStream_t`. Null is the default stream of the GPUs that the call's buffers are on.
using Stream = CUstream_st*;
/// A `cudaEvent_t`.
using Event = CUevent_st*;

/// The caller's GPU work that a copy has to wait for: the kernel that writes what is saved, or the
/// one that still reads what a load overwrites. Only work that was queued before the call counts,
/// and the stream or event may be reused or destroyed as soon as the call returns.
class After {
 public:
  enum class Kind : std::uint8_t { unset, nothing, stream, event };

  /// For GPU buffers the default stream, and for CPU buffers nothing.
  constexpr After() noexcept = default;
  /// The default stream, for CPU buffers too.
  constexpr After(std::nullptr_t) noexcept : kind_(Kind::stream) {}
  constexpr After(Stream stream) noexcept : kind_(Kind::stream), stream_(stream) {}
  constexpr After(Event event) noexcept : kind_(Kind::event), event_(event) {}

  /// The buffers are ready now.
  static constexpr After nothing() noexcept {
    After after;
    after.kind_ = Kind::nothing;
    return after;
  }

  [[nodiscard]] constexpr Kind kind() const noexcept { return kind_; }
  [[nodiscard]] constexpr Stream stream() const noexcept { return stream_; }
  [[nodiscard]] constexpr Event event() const noexcept { return event_; }

 private:
  Kind kind_ = Kind::unset;
  Stream stream_ = nullptr;
  Event event_ = nullptr;
};

}  // namespace kvactor
