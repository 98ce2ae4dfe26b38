#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common.h"

namespace kv_cache_manager {

/// A scheduler's client: it finds blocks, and says where to write them. Any thread may call it.
///
/// Calls block until they are answered, and throw nothing. After an error, which is logged, the
/// second member of a pair is empty. If `keys` is empty, they are derived from `tokens`.
class KVACTOR_TAIR_API MetaClient {
 public:
  virtual ~MetaClient() = default;

  /// Registers the instance. Null after a failure, whose cause is logged.
  static std::unique_ptr<MetaClient> Create(const std::string& config,
                                            const InitParams& init_params);

  /// Only a prefix match uses the mask. An empty `location_spec_names` means every spec.
  virtual std::pair<ClientErrorCode, Locations> MatchLocation(
      const std::string& trace_id, QueryType query_type, const std::vector<int64_t>& keys,
      const std::vector<int64_t>& tokens, const BlockMask& block_mask, int32_t sw_size,
      const std::vector<std::string>& location_spec_names) = 0;

  /// Reserves the keys that nobody has or is writing. There are no group names, or one for each
  /// key.
  virtual std::pair<ClientErrorCode, WriteLocation> StartWrite(
      const std::string& trace_id, const std::vector<int64_t>& keys,
      const std::vector<int64_t>& tokens, const std::vector<std::string>& location_spec_group_names,
      int64_t write_timeout_seconds) = 0;

  /// Publishes those of the session's locations that `success_block` sets, and frees the rest. The
  /// session ends whatever the result. `locations` is not used.
  virtual ClientErrorCode FinishWrite(const std::string& trace_id,
                                      const std::string& write_session_id,
                                      const BlockMask& success_block,
                                      const Locations& locations) = 0;

  /// The state of each unmasked key. `detail_level` is not used.
  virtual std::pair<ClientErrorCode, Metas> MatchMeta(const std::string& trace_id,
                                                      const std::vector<int64_t>& keys,
                                                      const std::vector<int64_t>& tokens,
                                                      const BlockMask& block_mask,
                                                      int32_t detail_level) = 0;

  /// Drops the unmasked keys, those that are being written too.
  virtual ClientErrorCode RemoveCache(const std::string& trace_id, const std::vector<int64_t>& keys,
                                      const std::vector<int64_t>& tokens,
                                      const BlockMask& block_mask) = 0;

  /// The JSON for a worker's `InitParams::storage_configs`.
  virtual const std::string& GetStorageConfig() const = 0;

 protected:
  MetaClient() = default;
  virtual ClientErrorCode Init(const std::string& config, const InitParams& init_params) = 0;
  virtual void Shutdown() = 0;
};

}  // namespace kv_cache_manager
