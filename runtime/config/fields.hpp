#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kvactor/config.hpp"
#include "kvactor/result.hpp"
#include "runtime/config/document.hpp"
#include "runtime/config/settings.hpp"

// Everything here follows from the table of fields in fields.cpp. A function that reads sets only
// the fields that its input has, so reading one layer after another lays them over each other.

namespace kvactor::config {

/// Every key but the backend table, such as "memory.size", in the order of printing.
std::vector<std::string> field_keys();
/// The names that may stand at the top of a document.
std::vector<std::string> table_names();

/// Checks a value for one of `field_keys`, and sets that field. A failure does not name the key.
Status read_field(std::string_view key, const Node& value, Config& config);
/// Checks every key and value of a document. A failure names `source`, the line and the key.
Status read_document(const Node& root, std::string_view source, Config& config);
/// Reads a caller's struct, with the same checks as a document.
Status read_config(const Config& given, Config& config);

/// How a size is written: "8GiB" for people, or 8589934592 for programs.
enum class Sizes { with_units, in_bytes };
enum class EmptyTables { omit, keep };
/// The fields that are set, as a document that reads back the same.
Node write_document(const Config& config, Sizes sizes, EmptyTables empty = EmptyTables::omit);

/// Copies the fields that are set, which have been checked, into `settings`.
void apply_config(const Config& config, Settings& settings);
/// The standalone configuration that gives these settings.
Config to_config(const Settings& settings);

}  // namespace kvactor::config
