#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "core/copy/buffer_map.hpp"

namespace kvactor::core {

/// Lets actors other than copy streams touch a caller's buffers, which must be in CPU memory.
///
/// Like a `CopyJob`, it keeps the promise that they are never touched after completion: that
/// happens only within `use`, and the call completes only once `close` has released them.
class BufferAccess {
 public:
  BufferAccess(std::shared_ptr<const Selection> selection, std::shared_ptr<const BufferMap> buffers)
      : selection_(std::move(selection)), buffers_(std::move(buffers)) {}

  /// Runs `work`, which must be short. Returns false in its place if the access is closed.
  template <class Work>
  bool use(Work work) {
    if (!enter()) return false;
    const auto leave_access = [](BufferAccess* access) { access->leave(); };
    const std::unique_ptr<BufferAccess, decltype(leave_access)> entered(this, leave_access);
    work();
    return true;
  }

  /// Calls `visit(address, size_bytes)` for each stretch of the buffers that makes up `size_bytes`
  /// of an item from `offset` on. The address is null where the caller has skipped a segment.
  template <class Visit>
  void visit(const Item& item, std::uint64_t offset, std::uint64_t size_bytes, Visit visit) const {
    buffers_->visit(item.block, selection_->offset_of(item.part) + offset, size_bytes,
                    [&](const Segment& segment) {
                      visit(segment.skipped ? nullptr : static_cast<std::byte*>(segment.data),
                            segment.size_bytes);
                    });
  }

  /// Calls `released` once nobody is within `use`: at once, or on the thread that leaves it last.
  void close(std::function<void()> released) {
    {
      const std::lock_guard lock(mutex_);
      is_closed_ = true;
      released_ = std::move(released);
      ++users_;
    }
    leave();
  }

 private:
  bool enter() {
    const std::lock_guard lock(mutex_);
    if (!is_closed_) ++users_;
    return !is_closed_;
  }

  void leave() {
    std::unique_lock lock(mutex_);
    if (--users_ != 0 || !released_) return;
    const std::function<void()> released = std::exchange(released_, nullptr);
    lock.unlock();
    released();
  }

  const std::shared_ptr<const Selection> selection_;
  const std::shared_ptr<const BufferMap> buffers_;
  std::mutex mutex_;
  std::size_t users_ = 0;
  bool is_closed_ = false;
  std::function<void()> released_;
};

}  // namespace kvactor::core
