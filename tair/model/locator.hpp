#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kv_cache_manager/client/include/common.h"
#include "tair/model/instance.hpp"
#include "tair/model/key_status.hpp"

namespace kvactor::tair {

struct BlockLocation {
  kv_cache_manager::Location specs;
  /// How many specs there were before the call's filter.
  std::size_t spec_count = 0;
  bool is_file = false;
};

/// Makes the locations of one answer.
class Locator {
 public:
  /// Without a `file_root`, the URIs name blocks of the runtime in this epoch. If `spec_names` is
  /// not empty, locations list only those specs.
  Locator(const Instance& instance, const std::string& file_root, std::uint64_t epoch,
          std::span<const std::string> spec_names = {});

  /// Fails if the answer would be too large, which even a short request can ask for.
  [[nodiscard]] Status check_size(std::size_t blocks) const;

  [[nodiscard]] BlockLocation locate(Key key, KeyStatus key_status) const;
  /// The location of a miss: every spec, with an empty URI.
  [[nodiscard]] BlockLocation placeholder() const;

 private:
  /// What comes before and after the key in a spec's URIs.
  struct Form {
    std::string head;
    std::string tail;
    bool is_listed = true;
  };

  const Instance& instance_;
  bool is_file_;
  std::vector<Form> forms_;
};

}  // namespace kvactor::tair
