#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "core/cluster/devices.hpp"

namespace kvactor::test {

/// Records by name. They outlive the nodes that use them.
using Shelf = std::map<std::string, std::string>;

/// One node's way to a shelf.
class SimRecords final : public core::cluster::Records {
 public:
  explicit SimRecords(
      Shelf& shelf, std::function<bool()> is_in_reach = [] { return true; })
      : shelf_(shelf), is_in_reach_(std::move(is_in_reach)) {}

  Result<std::string> read(const std::string& name) override {
    if (!is_in_reach_()) return out_of_reach();
    const auto found = shelf_.find(name);
    return found == shelf_.end() ? std::string() : found->second;
  }

  Status write(const std::string& name, const std::string& bytes) override {
    if (!is_in_reach_()) return out_of_reach();
    shelf_[name] = bytes;
    return {};
  }

 private:
  static Status out_of_reach() { return {Code::file_io_error, "the shelf is out of reach"}; }

  Shelf& shelf_;
  std::function<bool()> is_in_reach_;
};

}  // namespace kvactor::test
