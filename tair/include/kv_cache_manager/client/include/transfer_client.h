#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common.h"

namespace kv_cache_manager {

/// A worker's client: it moves blocks between its memory and their URIs. Any thread may call it.
///
/// Calls block, at most for their timeout, and throw nothing. Once one has returned, its buffers
/// are never touched again (but see `ER_CUDA_STREAM_SYNCHRONIZE_ERROR`).
class KVACTOR_TAIR_API TransferClient {
 public:
  virtual ~TransferClient() = default;

  /// Null after a failure, whose cause is logged.
  static std::unique_ptr<TransferClient> Create(const std::string& client_config,
                                                const InitParams& init_params);

  /// Each URI goes with the buffer in its place. The code is that of the first block that failed,
  /// and the cause is logged. A save that succeeds returns its URIs.
  virtual ClientErrorCode LoadKvCaches(const UriStrVec& uri_str_vec,
                                       const BlockBuffers& block_buffers) = 0;
  virtual std::pair<ClientErrorCode, UriStrVec> SaveKvCaches(const UriStrVec& uri_str_vec,
                                                             const BlockBuffers& block_buffers) = 0;

 protected:
  TransferClient() = default;
  virtual ClientErrorCode Init(const std::string& client_config, const InitParams& init_params) = 0;
};

}  // namespace kv_cache_manager
