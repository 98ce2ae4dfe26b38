#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/result.hpp"
#include "kvactor/spec.hpp"

namespace kvactor::core {

/// Indexes into `CacheSpec::parts`, ascending.
using PartSet = std::vector<std::uint32_t>;

/// A `CacheSpec` that has been validated, with a table from its part and group names to indexes.
class Shape {
 public:
  static Result<Shape> from(const CacheSpec& spec);

  [[nodiscard]] const CacheSpec& spec() const { return spec_; }
  [[nodiscard]] std::vector<std::uint64_t> part_bytes() const;

  /// The parts that the name of a part or a group stands for, or null.
  [[nodiscard]] const PartSet* find(std::string_view name) const;

  /// A string that is equal for two specs exactly if their blocks mean the same. The disk stores
  /// its digest, so the format must never change.
  [[nodiscard]] std::string identity() const;

 private:
  Status add_parts();
  Status add_groups();
  Status add_name(const std::string& name, PartSet parts);

  CacheSpec spec_;
  std::map<std::string, PartSet, std::less<>> names_;
};

}  // namespace kvactor::core
