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
  /// The block's index in the call.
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

/// Keeps the failure of the earliest block of a call, which is what the call returns.
class FirstFailure {
 public:
  void record(const BlockIo& io, const Status& status);
  /// Records the result of a native load or save of these blocks.
  void record(std::span<const BlockIo> ios, const Result<Report>& report);

  [[nodiscard]] const Status& status() const { return status_; }

 private:
  std::size_t index_ = SIZE_MAX;
  Status status_;
};

/// Loads and saves the blocks of all URIs that have one host. Any thread may call it.
class Storage {
 public:
  virtual ~Storage() = default;

  [[nodiscard]] virtual const ManagerLink& link() const = 0;
  /// Checks that the block's URI is valid for this storage, without any I/O.
  [[nodiscard]] virtual Status check(const BlockIo& io, const TransferCall& transfer) const = 0;
  /// Loads or saves blocks that have passed `check`. It returns by the deadline, and with the
  /// buffers released.
  virtual void run(std::span<const BlockIo> ios, const TransferCall& transfer,
                   FirstFailure& failure) = 0;
};

/// The storage whose blocks are in the link's runtime.
std::shared_ptr<Storage> make_cache_storage(std::shared_ptr<ManagerLink> link);
/// The storage whose blocks are files in Tair's layout. The link needs neither a pool nor a
/// cluster.
std::shared_ptr<Storage> make_file_storage(std::shared_ptr<ManagerLink> link);

/// Loads or saves the blocks natively, on as many copy lanes as the call may use.
Result<Report> copy_blocks(detail::CacheState cache, std::span<const Key> keys,
                           std::span<const BlockIo> ios, const TransferCall& transfer,
                           const Options& options);

}  // namespace kvactor::tair
