#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvactor/config.hpp"
#include "kvactor/result.hpp"
#include "runtime/config/kinds.hpp"
#include "runtime/config/node.hpp"
#include "runtime/config/settings.hpp"

namespace kvactor::config {

/// One key of one table. Failures do not name the key: the caller does, with its place.
struct Field {
  std::string_view table;
  std::string_view key;

  /// Checks the node's value and sets the layer's field to it.
  std::function<Status(const Node&, Config&)> read{};
  /// Checks the layer's field, if it is set, and lays it over the settings.
  std::function<Status(const Config&, Settings&)> apply{};
  /// Sets the layer's field to the effective value.
  std::function<void(const Settings&, Config&)> extract{};
  /// The layer's field, if it is set.
  std::function<std::optional<Node>(const Config&, Sizes)> write{};

  /// "memory.size"
  [[nodiscard]] std::string name() const;
  /// "KVACTOR_MEMORY_SIZE"
  [[nodiscard]] std::string variable() const;
};

/// Every key but the backend table, in the order of printing. The keys of a table are adjacent.
std::vector<Field> all_fields();

}  // namespace kvactor::config
