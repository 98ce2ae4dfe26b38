#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "kv_cache_manager/client/include/common.h"
#include "tair/meta/manager_link.hpp"
#include "tair/model/uri.hpp"

namespace kvactor::tair {

/// One block of a load or a save. Its iovs fit into the block.
struct BlockIo {
  /// Its place in the call.
  std::size_t index = 0;
  std::string_view text;
  Uri uri;
  const kv_cache_manager::BlockBuffer* buffer = nullptr;
};

inline bool is_copied(const kv_cache_manager::Iov& iov) {
  return !iov.ignore && iov.base != nullptr && iov.size != 0;
}

/// What a call's blocks have in common.
struct TransferCall {
  core::Direction direction = core::Direction::load;
  std::uint64_t block_bytes = 0;
  std::size_t lanes = 0;
  CallContext context;
};

/// The first block of a call that has failed so far.
class FirstFailure {
 public:
  void record(const BlockIo& io, const Status& status);
  /// For a native call about these blocks.
  void record(std::span<const BlockIo> ios, const Result<Report>& report);

  [[nodiscard]] const Status& status() const { return status_; }

 private:
  std::size_t index_ = SIZE_MAX;
  Status status_;
};

/// Where the URIs of one host go. Any thread may call it.
class Storage {
 public:
  virtual ~Storage() = default;

  [[nodiscard]] virtual const Link& link() const = 0;
  /// Whether its URI is one of this storage's. It touches nothing.
  [[nodiscard]] virtual Status check(const BlockIo& io, const TransferCall& transfer) const = 0;
  /// Requires checked moves. It returns by the deadline, and with the buffers released.
  virtual void run(std::span<const BlockIo> ios, const TransferCall& transfer,
                   FirstFailure& failure) = 0;
};

/// The blocks of the link's runtime.
std::shared_ptr<Storage> make_cache_storage(std::shared_ptr<Link> link);
/// Files in Tair's layout. The link needs neither a pool nor a cluster.
std::shared_ptr<Storage> make_file_storage(std::shared_ptr<Link> link);

/// Loads or saves the blocks with a copy of `cache`, which gets the transfer's lanes.
Result<Report> copy_blocks(detail::CacheState cache, std::span<const Key> keys,
                           std::span<const BlockIo> ios, const TransferCall& transfer,
                           const Options& options);

}  // namespace kvactor::tair
