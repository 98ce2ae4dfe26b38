#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "kvactor/export.hpp"
#include "kvactor/labels.hpp"

namespace kvactor {
namespace detail {
class OperationState;
}

/// What became of a call, or of one block in it. The numbers never change; those below 200 are
/// the ones Tair KVCache uses. Later releases add codes.
enum class Code : std::int32_t {
  ok = 0,
  invalid_argument = 3,
  invalid_config = 5,
  unreachable = 9,  ///< The leader, or the node that has the block, could not be reached.
  overloaded = 10,  ///< A limit was reached, and the call could not or would not wait.
  internal_error = 51,
  not_leader = 56,        ///< The node that was asked no longer leads, and no other did in time.
  sdk_timeout = 100,      ///< The deadline passed.
  no_space = 106,         ///< The pool or the disk has no room, and waiting would not help.
  invalid_address = 107,  ///< A segment is null, or is not on the device that it names.
  invalid_buffers = 108,  ///< Not the size of the blocks, or bad pages of a paged layout.
  unsupported_memory_type = 109,  ///< The build has no CUDA, or the host no usable GPU.
  file_io_error = 111,            ///< The disk tier could not open, read or write a file.
  cuda_memcpy_error = 112,
  cuda_stream_create_error = 114,
  cuda_stream_synchronize_error = 115,  ///< Also every GPU operation after a fatal CUDA error.
  cuda_stream_destroy_error = 116,
  cuda_host_register_error = 117,
  miss = 200,
  cancelled = 201,
  shut_down = 202,         ///< The runtime has stopped, or belongs to the parent of this process.
  skipped = 203,           ///< Not a failure: the call was told to leave this block out.
  already_stored = 204,    ///< Not a failure: the cache has this block.
  being_written = 205,     ///< Not a failure: another writer came first.
  session_ended = 206,     ///< The write session has expired or was finished.
  voided = 207,            ///< A `remove` or `reset` dropped the block during the operation.
  not_written = 208,       ///< The session finished without data for this block.
  out_of_resources = 209,  ///< The system refused memory, a thread or a descriptor.
  /// A GPU has hung with a copy in flight. Alone among the codes, it means that the buffers may
  /// still be read or written later: never reuse them.
  buffers_not_released = 210,
  checksum_mismatch = 211,  ///< The block was damaged, on disk or on its way from another host.
  bad_credential = 212,     ///< This node and another do not accept each other's credential.
  incompatible = 213,       ///< The leader has another protocol version or cluster name.
  /// `remove` or `reset` was done on the nodes that could be reached, which were not all.
  incomplete = 214,
  already_configured = 215,  ///< The runtime has its request callback, or is tracing.
  kind_not_found = 216,      ///< `set_request_callback` was given no valid `OperationKind`.
};

/// The enumerator's name, such as "sdk_timeout".
KVACTOR_API std::string_view to_string(Code code) noexcept;

/// Whether a block's code is a failure. A `miss` counts as one.
constexpr bool is_failure(Code code) noexcept {
  return code != Code::ok && code != Code::skipped && code != Code::already_stored &&
         code != Code::being_written;
}

/// A code, and for a failure a message that names its cause.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Code code, std::string message) noexcept : code_(code), message_(std::move(message)) {}

  [[nodiscard]] bool ok() const noexcept { return code_ == Code::ok; }
  explicit operator bool() const noexcept { return ok(); }
  [[nodiscard]] Code code() const noexcept { return code_; }
  [[nodiscard]] const std::string& message() const noexcept { return message_; }

  /// The labels of the operation that gave this status, or else empty ones. The reference lives as
  /// long as the status.
  [[nodiscard]] const Labels& labels() const noexcept {
    static const Labels none;
    return labels_ ? *labels_ : none;
  }

 private:
  friend class detail::OperationState;

  Code code_ = Code::ok;
  std::string message_;
  std::shared_ptr<const Labels> labels_;
};

/// A status and a value. The value is there after a failure too, and is safe to use: a report says
/// how far each block got, and a handle is empty, so that its calls fail.
template <class T>
class [[nodiscard]] Result : public Status {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status status, T value = T()) : Status(std::move(status)), value_(std::move(value)) {}

  const Status& status() const noexcept { return *this; }

  T& operator*() & noexcept { return value_; }
  const T& operator*() const& noexcept { return value_; }
  T operator*() && { return std::move(value_); }
  T* operator->() noexcept { return &value_; }
  const T* operator->() const noexcept { return &value_; }

 private:
  T value_;
};

}  // namespace kvactor
