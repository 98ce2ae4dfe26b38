#include "runtime/config/file_layer.hpp"

#include <algorithm>
#include <string_view>

#include <fmt/core.h>

#include "runtime/config/json.hpp"
#include "runtime/config/layer.hpp"
#include "runtime/config/source.hpp"
#include "runtime/config/text.hpp"
#include "runtime/config/toml.hpp"

namespace kvactor::config {
namespace {

// One of these marks a file as KVBM's. Its other names could be a guess at one of kvactor's.
constexpr std::string_view kvbm_marks = "messenger, nixl, nova, offload, onboard, rayon, tokio";
constexpr std::string_view kvbm_other_keys =
    "block_layout, cache, control, debug, default, disagg, discovery, events, hub, leader, "
    "max_seq_len, metrics, object, profile, remote_search, worker";

bool is_among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool is_kvbm(const Node& root) {
  const Node* cache = root.find("cache");
  if (cache != nullptr && (cache->find("host") != nullptr || cache->find("disk") != nullptr)) {
    return true;
  }
  return std::ranges::any_of(split_list(kvbm_marks),
                             [&](const std::string& mark) { return root.find(mark) != nullptr; });
}

// KVBM gains tables from release to release, so one that is unknown here is left unused as well,
// unless it looks like a slip: it is close to a name of kvactor's, or the file is kvactor's own and
// only spells its backends as KVBM does.
std::string remove_kvbm_tables(Node& root) {
  const auto ours = table_names();
  const auto theirs = split_list(fmt::format("{}, {}", kvbm_marks, kvbm_other_keys));
  const auto has_one_of = [&](const std::vector<std::string>& names) {
    return std::ranges::any_of(root.children, [&](const Node& table) {
      return table.key != "nixl" && is_among(names, table.key);
    });
  };
  const bool is_own_file = has_one_of(ours) && !has_one_of(theirs);
  const auto is_unused = [&](const Node& table) {
    if (is_among(ours, table.key.substr(0, table.key.find('.')))) return false;
    // `leader = "HOST:PORT"` is kvactor's key without its table.
    if (is_among(theirs, table.key))
      return table.type == Node::Type::table || table.key != "leader";
    return table.type == Node::Type::table && !is_own_file &&
           edit_distance(table.key, nearest(table.key, ours)) > 2;
  };

  std::string removed;
  for (const Node& table : root.children) {
    if (is_unused(table)) removed.append(removed.empty() ? "" : ", ").append(excerpt(table.key));
  }
  std::erase_if(root.children, is_unused);
  return removed;
}

}  // namespace

Result<Config> read_file_layer(const std::string& path, std::vector<std::string>& warnings) {
  const auto bytes = read_file(path);
  if (!bytes) return bytes.status();
  const auto text = as_text(*bytes, path);
  if (!text) return text.status();
  // No TOML document starts with a brace.
  auto root = trim(*text).starts_with('{') ? parse_json(*text, path) : parse_toml(*text, path);
  if (!root) return root.status();

  if (const auto unused = is_kvbm(*root) ? remove_kvbm_tables(*root) : ""; !unused.empty()) {
    warnings.push_back(fmt::format("{}: these KVBM tables are not used: {}", path, unused));
  }
  return read_layer(*root, path);
}

}  // namespace kvactor::config
