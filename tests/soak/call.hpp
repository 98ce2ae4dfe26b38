#pragma once

#include <atomic>
#include <cstddef>
#include <span>

#include "tests/soak/buffer.hpp"

namespace kvactor::soak {

/// One operation, from just before it is called. It checks and counts the completion.
class Call {
 public:
  /// `open` counts a thread's calls that have not completed. `buffer` may be null.
  Call(Engine& engine, OperationKind kind, std::size_t keys, const Options& options, Buffer* buffer,
       std::atomic<int>& open);

  template <class T>
  void complete(const Result<T>& result) {
    complete(result, nullptr);
  }
  void complete(const Result<Report>& result) { complete(result, &*result); }
  void complete(const Result<WriteSession>& result) {
    complete(result, result.ok() ? &result->report() : nullptr);
  }
  /// The operation has been dropped, so its result is unknown.
  void dropped();

  /// For a caller that has done nothing but wait.
  void note_lateness() const;

 private:
  void complete(const Status& status, const Report* report);
  void check(Code code, const Status& status) const;
  void claim();

  Engine& engine_;
  OperationKind kind_;
  std::size_t keys_;
  std::uint64_t external_id_;
  Buffer* buffer_;
  std::atomic<int>& open_;
  std::uint64_t freezes_;
  Clock::time_point deadline_;
  std::atomic<bool> is_complete_ = false;
};

}  // namespace kvactor::soak
