#pragma once

#include <memory>

#include "core/copy/buffer_map.hpp"
#include "core/model/selection.hpp"
#include "kvactor/options.hpp"
#include "runtime/api/cache_state.hpp"
#include "runtime/api/gpu_checks.hpp"
#include "runtime/operation/operation_state.hpp"

// The work behind each call of a cache, once its arguments have been checked. Each of these submits
// an operation, whose result is of the type that the call returns.

namespace kvactor::detail {

using OperationPointer = std::shared_ptr<OperationState>;

/// What every call has.
struct Call {
  std::shared_ptr<CacheState> cache;
  const Options& options;
  /// Taken before anything was checked.
  core::Time deadline;
  std::uint64_t epoch = 0;
  std::shared_ptr<const core::Selection> selection;
  Meter meter;
};

OperationPointer submit_match(const Call& call, Query query);
OperationPointer submit_inspect(const Call& call);
OperationPointer submit_remove(const Call& call);
OperationPointer submit_reset(const Call& call);
OperationPointer submit_flush(const Call& call);
/// With a `duration` of zero, it is a release.
OperationPointer submit_retain(const Call& call, Duration duration);

/// `session` is null unless it is a write.
OperationPointer submit_transfer(const Call& call, core::Direction direction,
                                 core::BufferMap buffers, Fence fence,
                                 std::shared_ptr<SessionState> session);
OperationPointer submit_prefetch(const Call& call);

OperationPointer submit_begin_write(const Call& call, Duration expiry);
OperationPointer submit_join_write(const Call& call, const SessionToken& token);
OperationPointer submit_finish_write(const Call& call, std::shared_ptr<SessionState> session);

}  // namespace kvactor::detail
