#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>

#include "core/devices/system_error.hpp"
#include "runtime/config/fields.hpp"
#include "runtime/config/layers.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

// Any of these tables marks a file as KVBM's. KVBM's other keys do not, since a user might guess
// that kvactor has them.
constexpr std::string_view kvbm_marks = "messenger, nixl, nova, offload, onboard, rayon, tokio";
constexpr std::string_view kvbm_other_keys =
    "block_layout, cache, control, debug, default, disagg, discovery, events, hub, leader, "
    "max_seq_len, metrics, object, profile, remote_search, worker";

/// Reads a file or a pipe, but only one byte past the limit, so that an endless one ends.
Result<std::string> read_bytes(const std::string& path) {
  if (path.empty()) return invalid("the name of the configuration file is empty");
  if (path.find('\0') != path.npos) return invalid("the file name {} has a NUL", excerpt(path));
  std::string bytes(max_document_bytes + 1, '\0');
  const auto close = [](std::FILE* opened) { std::fclose(opened); };
  // "e" keeps the descriptor from a program that another thread of the host starts meanwhile.
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  if (file) bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (file && std::ferror(file.get()) == 0) return bytes;
  return core::refuse_errno(errno, Code::invalid_config, "cannot read the configuration file {}",
                            path);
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
  const auto is_among = [](const std::vector<std::string>& names, const std::string& name) {
    return std::ranges::count(names, name) > 0;
  };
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

Status read_file(const std::string& path, Config& config, std::vector<std::string>& warnings) {
  const auto bytes = read_bytes(path);
  if (!bytes) return bytes.status();
  const auto text = as_text(*bytes, path);
  if (!text) return text.status();
  // No TOML document starts with a brace.
  auto root = trim(*text).starts_with('{') ? parse_json(*text, path) : parse_toml(*text, path);
  if (!root) return root.status();

  if (const auto unused = is_kvbm(*root) ? remove_kvbm_tables(*root) : ""; !unused.empty()) {
    warnings.push_back(fmt::format("{}: these KVBM tables are not used: {}", path, unused));
  }
  return read_document(*root, path, config);
}

}  // namespace kvactor::config
