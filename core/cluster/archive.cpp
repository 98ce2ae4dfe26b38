#include "core/cluster/archive.hpp"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "core/cluster/record_format.hpp"
#include "core/model/keys.hpp"

namespace kvactor::core::cluster {
namespace {

/// The place of the entry that stands for whichever disks a damaged record had listed.
constexpr const char* unknown_place = "unknown";

}  // namespace

Archive::Archive(RecordDevices devices, std::uint64_t fresh_id, Warn warn)
    : devices_(std::move(devices)), warn_(std::move(warn)) {
  for (const RecordDevices::Folder& folder : devices_.disks) {
    own_disks_.push_back({read_id(folder, fresh_id), folder.place});
    fresh_id = fresh_id % UINT64_MAX + 1;
  }
}

std::uint64_t Archive::read_id(const RecordDevices::Folder& folder, std::uint64_t fresh_id) {
  // This id stands in for that of a folder which is away, full or failing. It is the same at the
  // next start.
  const std::uint64_t fallback_id = digest(folder.place).high | 1U;
  if (!folder.records) return fallback_id;
  const Result<std::string> bytes = folder.records->read(disks_record_name);
  if (!check(bytes)) return fallback_id;
  if (const std::optional<DisksRecord> record = decode_disks(*bytes);
      record && record->own_id != 0) {
    disks_at_start_.merge(record->disks);
    return record->own_id;
  }
  const Status status = folder.records->write(disks_record_name, encode(DisksRecord{fresh_id, {}}));
  return check(status) ? fresh_id : fallback_id;
}

bool Archive::check(const Status& status) {
  if (!status && !has_warned_.exchange(true)) {
    warn_("the cluster's records are not kept up to date: " + status.message());
  }
  return status.ok();
}

Status Archive::update(DiskList& disks, const std::function<void(DiskList&)>& change) {
  const Result<std::string> bytes = devices_.cluster->read(disks_record_name);
  DiskList recorded;
  if (bytes && !bytes->empty()) {
    if (std::optional<DisksRecord> record = decode_disks(*bytes)) {
      recorded = std::move(record->disks);
    } else {
      disks.entries[digest(*bytes).high] = {unknown_place, 1};
    }
  }
  disks.merge(recorded);
  change(disks);
  Status status = bytes.status();
  if (status && disks != recorded) {
    status = devices_.cluster->write(disks_record_name, encode(DisksRecord{0, disks}));
  }
  check(status);
  return status;
}

void Archive::copy_to_disk(std::size_t index, const DiskList& disks) {
  Records* const records = devices_.disks[index].records.get();
  if (records == nullptr) return;
  check(records->write(disks_record_name, encode(DisksRecord{own_disks_[index].id, disks})));
}

Result<std::vector<NodeId>> Archive::update_pools(std::vector<NodeId> pools, bool keeps_recorded,
                                                  const std::function<bool()>& still_leads) {
  const Result<std::string> bytes = devices_.cluster->read(pools_record_name);
  if (!check(bytes)) return bytes.status();
  std::vector<NodeId> recorded;
  if (!bytes->empty()) recorded = decode_pools(*bytes).value_or(std::vector{unknown_pool});
  if (keeps_recorded) {
    const std::vector<NodeId> own = std::exchange(pools, {});
    std::ranges::set_union(own, recorded, std::back_inserter(pools));
  }
  if (pools != recorded) {
    if (!still_leads()) return Status(Code::not_leader, "another node may have taken the lead");
    const Status status = devices_.cluster->write(pools_record_name, encode(pools));
    if (!check(status)) return status;
  }
  return recorded;
}

Result<History> Archive::read_history(const Key& cache, std::size_t parts) {
  const Result<std::string> bytes = devices_.cluster->read(history_record_name(cache));
  if (!check(bytes)) return bytes.status();
  return decode_history(*bytes, parts).value_or(History{});
}

Result<std::optional<History>> Archive::write_history(const Key& cache, std::size_t parts,
                                                      const History& history) {
  Result<History> recorded = read_history(cache, parts);
  if (!recorded) return recorded.status();
  if (!history.includes(*recorded)) return std::optional(*std::move(recorded));
  if (!recorded->includes(history) || recorded->store_position != history.store_position) {
    const Status status = devices_.cluster->write(history_record_name(cache), encode(history));
    if (!check(status)) return status;
  }
  return std::optional<History>();
}

}  // namespace kvactor::core::cluster
