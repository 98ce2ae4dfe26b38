#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/cluster/disk_list.hpp"
#include "core/cluster/history.hpp"
#include "core/cluster/node.hpp"
#include "kvactor/key.hpp"

// Format 1 of a cluster's records, as docs/disk-format.md describes it. Every later release must
// read what this writes. Decoding gives nothing for a record that is damaged.

namespace kvactor::core::cluster {

struct DisksRecord {
  /// The id of the disk that the record is on, or 0.
  std::uint64_t own_id = 0;
  DiskList disks;
};

inline constexpr const char* disks_record_name = "1.disks";
inline constexpr const char* pools_record_name = "1.pools";
inline constexpr std::string_view history_record_suffix = ".history";
std::string history_record_name(const Key& cache);

std::string encode(const DisksRecord& record);
std::optional<DisksRecord> decode_disks(std::string_view bytes);

/// See `ServingPools`.
std::string encode(const std::vector<NodeId>& pools);
std::optional<std::vector<NodeId>> decode_pools(std::string_view bytes);

std::string encode(const History& history);
/// `parts` is the number of parts in the cache's spec.
std::optional<History> decode_history(std::string_view bytes, std::size_t parts);

}  // namespace kvactor::core::cluster
