#pragma once

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "core/disk/record.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {

/// The contents of one kind, such as `PartRecord`, of the records in a disk's index files. The
/// oldest comes first.
template <class Kind>
std::vector<Kind> records_on(SimDisk& disk) {
  std::vector<Kind> found;
  for (const std::string& name : disk.names(".index")) {
    const std::vector<std::byte>& bytes = disk.bytes(name);
    std::vector<core::disk::Cell> cells(bytes.size() / sizeof(core::disk::Cell));
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<std::byte*>(cells.data()));
    for (std::uint32_t index = 0; index < cells.size(); ++index) {
      const auto record = read_record(cells, index, core::disk::parse_name(name)->region);
      if (const auto* contents = record ? std::get_if<Kind>(&record->contents) : nullptr) {
        found.push_back(*contents);
      }
    }
  }
  return found;
}

}  // namespace kvactor::test
