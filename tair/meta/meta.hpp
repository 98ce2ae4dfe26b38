#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kv_cache_manager/client/include/common.h"
#include "tair/meta/manager_link.hpp"
#include "tair/model/locator.hpp"

namespace kvactor::tair {

/// The blocks of a call, named by their keys or, if there are no keys, by tokens.
struct BlockNames {
  std::span<const std::int64_t> keys;
  std::span<const std::int64_t> tokens;
};

/// Tair's meta methods for one instance, behind both the C++ client and HTTP. It keeps nothing:
/// each call asks the manager about writes and the cache about data, and puts the two together.
class Meta {
 public:
  struct Started {
    std::string session;
    kv_cache_manager::BlockMask known;
    std::vector<BlockLocation> locations;
  };
  struct Described {
    std::vector<BlockLocation> locations;
    std::vector<std::string> metas;
  };

  /// Registers the instance, and again whenever a manager does not know it.
  static Result<Meta> register_instance(std::shared_ptr<ManagerLink> link,
                                        const pb::Registration& registration,
                                        const CallContext& context);
  static Result<Meta> find(std::shared_ptr<ManagerLink> link, const std::string& instance_id,
                           const CallContext& context);

  [[nodiscard]] const Instance& instance() const { return *instance_; }
  /// The manager's file storage when this object was made, or empty if the blocks were in the
  /// runtime.
  [[nodiscard]] const std::string& file_root() const { return file_root_; }

  Result<std::vector<BlockLocation>> match(const CallContext& context,
                                           kv_cache_manager::QueryType query, BlockNames blocks,
                                           const kv_cache_manager::BlockMask& skip,
                                           std::int32_t window_blocks,
                                           std::span<const std::string> spec_names) const;
  Result<Described> describe(const CallContext& context, BlockNames blocks,
                             const kv_cache_manager::BlockMask& skip) const;
  Result<Started> start_write(const CallContext& context, BlockNames blocks,
                              std::span<const std::string> group_names,
                              std::int64_t timeout_seconds) const;
  Status finish_write(const CallContext& context, const std::string& session,
                      const kv_cache_manager::BlockMask& written) const;
  Status remove(const CallContext& context, BlockNames blocks,
                const kv_cache_manager::BlockMask& keep) const;
  Status remove_all(const CallContext& context) const;

 private:
  /// The manager's answer about some keys.
  struct View {
    std::vector<KeyStatus> key_statuses;
    std::uint64_t clock = 0;
    std::string file_root;
    /// The keys that are confirmed but no longer in the cache. Their statuses say `unknown`.
    std::vector<bool> lost;
    std::uint64_t epoch = 0;
  };

  static Result<Meta> from(std::shared_ptr<ManagerLink> link, const pb::Request& request,
                           const CallContext& context);

  Result<std::vector<Key>> keys_of(BlockNames blocks,
                                   const kv_cache_manager::BlockMask& skip) const;
  Result<pb::Answer> ask(const pb::Request& request, const CallContext& context) const;
  Result<View> view_of(const Result<pb::Answer>& answer, std::size_t keys) const;
  Result<View> lookup(std::span<const Key> keys, bool is_use, const CallContext& context) const;
  Status compare_with_cache(std::span<const Key> keys, View& view,
                            const CallContext& context) const;
  Status clear(std::span<const Key> keys, const CallContext& context) const;
  /// Returns null if no node can hold the instance's blocks. Its keys then stay unconfirmed.
  Result<std::shared_ptr<detail::CacheState>> open_cache() const;
  void abandon(const std::string& session, const CallContext& context) const;

  std::shared_ptr<ManagerLink> link_;
  InstancePointer instance_;
  std::string file_root_;
  bool registers_again_ = false;
};

/// Converts a status to one of the codes that Tair's meta methods return.
kv_cache_manager::ClientErrorCode meta_code(const Status& status);

}  // namespace kvactor::tair
