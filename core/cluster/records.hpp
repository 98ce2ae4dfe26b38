#pragma once

#include <memory>
#include <string>

#include "kvactor/result.hpp"

namespace kvactor::core::cluster {

/// Small named records that outlive the process: files in a folder, or keys in etcd. Its calls
/// block, and one thread makes them at a time.
class Records {
 public:
  virtual ~Records() = default;

  /// Empty if there is no such record.
  virtual Result<std::string> read(const std::string& name) = 0;
  /// Replaces a record in one step, and durably. Where two nodes can write at once, as in etcd, it
  /// must have been the last one read, and the call fails if it has changed since.
  virtual Status write(const std::string& name, const std::string& bytes) = 0;
};

/// Where a node keeps what its cluster must remember.
struct RecordDevices {
  /// What every leader of the cluster finds. Only the leader uses it.
  std::shared_ptr<Records> cluster{};
  /// Whether that is a place for records that change with every removal. Otherwise a history is
  /// recorded without its log, and only when a node could not tell otherwise that it is behind.
  bool keeps_removed_keys = false;
  /// The folder of the node's disk tier and its place, if it has one.
  std::shared_ptr<Records> disk{};
  std::string place{};
};

}  // namespace kvactor::core::cluster
