#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kvactor/config.hpp"
#include "kvactor/result.hpp"
#include "runtime/config/kinds.hpp"
#include "runtime/config/node.hpp"
#include "runtime/config/settings.hpp"

// A layer is a `Config`, whichever source it came from.

namespace kvactor::config {

/// The keys that may stand at the top of a document.
std::vector<std::string> table_names();

/// Checks every key and value. A failure names `source` and the line.
Result<Config> read_layer(const Node& root, std::string_view source);

/// The fields that are set. The layer has been checked.
Node write_layer(const Config& layer, Sizes sizes);

/// Checks the fields that are set, and lays them over `settings`.
Status apply_layer(const Config& layer, Settings& settings);

/// The layer that gives these settings.
Config to_layer(const Settings& settings);

/// Like `write_layer`, but with every table, the empty ones too, and sizes in bytes.
Node write_all_tables(const Settings& settings);

}  // namespace kvactor::config
