#include "runtime/config/fields.hpp"

#include <algorithm>
#include <filesystem>
#include <set>
#include <type_traits>
#include <utility>

#include "core/model/limits.hpp"
#include "runtime/config/backend_table.hpp"
#include "runtime/config/kinds.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

/// Makes `path` and `paths` of a `Config::Disk` look like one optional list.
template <class Disk>
struct FoldersOf {
  Disk& disk;

  explicit operator bool() const { return disk.path || !disk.paths.empty(); }
  std::vector<std::string> operator*() const {
    return disk.path ? std::vector{*disk.path} : disk.paths;
  }
  FoldersOf& operator=(const std::vector<std::string>& folders) {
    disk.path = folders.size() == 1 ? std::optional(folders.front()) : std::nullopt;
    disk.paths = disk.path ? std::vector<std::string>() : folders;
    return *this;
  }
};

/// The table of fields. A row has the key, its kind with its limits, its member of a `Config`, and
/// its member of `Settings`, which has the default. The keys of one table must be adjacent.
void for_each_field(auto&& c, auto&& s, auto row) {
  row("memory.size", Size{.least_bytes = 0}, c.memory.size, s.memory.size_bytes);
  row("memory.max_blocks", Count{}, c.memory.max_blocks, s.memory.max_blocks);
  row("memory.policy", Choice{"lru, adaptive"}, c.memory.policy, s.memory.policy);
  FoldersOf<std::remove_reference_t<decltype((c.disk))>> folders{c.disk};
  row("disk.path", Folders{}, folders, s.disk.paths);
  row("disk.size", Size{.least_bytes = 1_MiB}, c.disk.size, s.disk.size_bytes);
  row("store.url", StoreUrl{}, c.store.url, s.store.url);
  row("store.size", Size{.least_bytes = 1_MiB}, c.store.size, s.store.size_bytes);
  row("store.endpoint", Endpoint{}, c.store.endpoint, s.store.endpoint);
  row("store.region", Region{}, c.store.region, s.store.region);
  row("timeouts.match", Timeout{}, c.timeouts.match, s.timeouts.match);
  row("timeouts.load", Timeout{}, c.timeouts.load, s.timeouts.load);
  row("timeouts.save", Timeout{}, c.timeouts.save, s.timeouts.save);
  row("timeouts.flush", Timeout{}, c.timeouts.flush, s.timeouts.flush);
  row("timeouts.peer", Timeout{}, c.timeouts.peer, s.timeouts.peer);
  row("timeouts.join", Timeout{}, c.timeouts.join, s.timeouts.join);
  row("limits.queued_operations", Count{}, c.limits.queued_operations, s.limits.queued_operations);
  row("limits.queued_bytes", Size{}, c.limits.queued_bytes, s.limits.queued_bytes);
  row("cluster.name", Text{}, c.cluster.name, s.cluster.name);
  row("cluster.listen", Address{}, c.cluster.listen, s.cluster.listen);
  row("cluster.leader", Address{}, c.cluster.leader, s.cluster.leader);
  row("cluster.etcd", ListOf<Address>{}, c.cluster.etcd, s.cluster.etcd);
  row("cluster.credential", Path{}, c.cluster.credential, s.cluster.credential);
  row("cluster.etcd_credential", Path{}, c.cluster.etcd_credential, s.cluster.etcd_credential);
  row("cluster.folder", Path{}, c.cluster.folder, s.cluster.folder);
  row("cluster.without_leader", Choice{"fail, start"}, c.cluster.without_leader,
      s.cluster.without_leader);
  row("cluster.staging", Size{.least_bytes = 1_MiB}, c.cluster.staging, s.cluster.staging_bytes);
  row("cluster.network", Choice{"untrusted, trusted"}, c.cluster.network, s.cluster.network);
  row("copy.lanes", Count{.most = 64}, c.copy.lanes, s.copy.lanes);
}

template <class Kind, class Value>
Status read_value(Kind kind, const Node& node, std::optional<Value>& field) {
  if (std::is_same_v<Value, std::string> && node.type == Node::Type::boolean) {
    return invalid("expected text, found {} without quotes", node.text);
  }
  const auto text = node.scalar();
  if (!text) return text.status();
  const auto value = kind.parse(*text);
  // The field may be narrower than the value, whose range the kind has checked.
  if (value) field = static_cast<Value>(*value);
  return value.status();
}

template <class Item>
Status read_value(ListOf<Item> /*kind*/, const Node& node,
                  std::optional<std::vector<std::string>>& field) {
  const auto items = node.items();
  if (!items) return items.status();
  if (items->empty()) return invalid("the list must not be empty");
  field.emplace();
  for (const std::string& item : *items) {
    const auto value = Item().parse(item);
    if (!value) return value.status();
    field->push_back(*value);
  }
  return {};
}

Status read_value(Folders /*kind*/, const Node& node, FoldersOf<Config::Disk>& field) {
  const Node list =
      node.type == Node::Type::list ? node : Node{.type = Node::Type::list, .children = {node}};
  if (list.children.size() > core::max_disks) {
    return invalid("the list has more than {} folders", core::max_disks);
  }
  if (list.children.empty()) return invalid("the list must not be empty");
  std::set<std::filesystem::path> seen;
  std::vector<std::string> paths;
  for (const Node& item : list.children) {
    std::optional<std::string> path;
    if (Status status = read_value(Path{}, item, path); !status) return status;
    if (!seen.insert((std::filesystem::path(*path) / "").lexically_normal()).second) {
      return invalid("the folder {} is listed twice", excerpt(*path));
    }
    paths.push_back(*std::move(path));
  }
  field = paths;
  return {};
}

template <class Kind, class Value>
Node write_value(const Value& value, Sizes sizes) {
  Node node{.type = Node::Type::string};
  if constexpr (std::is_integral_v<Value>) {
    const bool has_unit = std::is_same_v<Kind, Size> && sizes == Sizes::with_units;
    // TOML's integers are signed, so a larger number needs quotes there.
    const bool fits = sizes == Sizes::in_bytes || std::in_range<std::int64_t>(value);
    node.text = has_unit ? format_size(value) : std::to_string(value);
    if (!has_unit && fits) node.type = Node::Type::number;
  } else if constexpr (std::is_same_v<Value, Duration>) {
    node.text = format_duration(value);
  } else if constexpr (std::is_same_v<Value, std::string>) {
    node.text = value;
  } else if (std::is_same_v<Kind, Folders> && value.size() == 1) {
    node.text = value.front();
  } else {
    node.type = Node::Type::list;
    for (const auto& item : value) node.children.push_back(write_value<Text>(item, sizes));
  }
  return node;
}

/// Reads the members of one document. JSON has no dotted keys, but people write "memory.size" there
/// too, so each member is known by its full key, however the tables around it were written.
struct DocumentReader {
  std::string_view source;
  Config& config;
  std::vector<std::string> tables = table_names();
  std::vector<std::string> keys = field_keys();
  std::set<std::string> seen{};
  /// The document's own backend table, which replaces that of `config` whole.
  Backends backends = Backends::none();

  Status read_members(const Node& table, const std::string& prefix) {
    for (const Node& member : table.children) {
      if (auto status = read(member, prefix + member.key); !status) return status;
    }
    return {};
  }

  Status read(const Node& node, const std::string& key) {
    const auto here = place(source, node.line);
    const bool is_null = node.type == Node::Type::null;
    if (key == "backends" || key == "nixl.backends") return is_null ? Status() : add_backends(node);
    if (key.starts_with("backends.")) {
      Node table{.children = {node}};
      table.children[0].key = key.substr(key.find('.') + 1);
      return add_backends(table);
    }
    if (std::ranges::count(tables, key) > 0) {
      if (node.type == Node::Type::table || is_null) return read_members(node, key + ".");
      return invalid("{}: {}: expected a table, found {}", here, key, node.describe());
    }
    if (std::ranges::count(keys, key) == 0) {
      return invalid("{}: unknown key {}; the nearest known key is \"{}\"", here, excerpt(key),
                     suggest(key, node));
    }
    if (!seen.insert(key).second) return invalid("{}: {} is given twice", here, excerpt(key));
    return is_null ? Status() : within(here, within(key, read_field(key, node, config)));
  }

  Status add_backends(const Node& node) {
    Status status = read_backends(node, source, backends);
    config.backends = backends;
    return status;
  }

  [[nodiscard]] std::string suggest(const std::string& unknown, const Node& node) const {
    const std::size_t dot = unknown.find('.');
    const bool is_at_top = std::ranges::count(tables, unknown.substr(0, dot)) == 0;
    if (is_at_top && node.type == Node::Type::table) return nearest(unknown, tables);
    if (unknown.starts_with("nixl.")) return "nixl.backends";
    // A key that is right but stands under the wrong table is a better hint than a similar one.
    const std::string ending =
        "." + to_lower(dot == unknown.npos ? unknown : unknown.substr(dot + 1));
    std::vector<std::string> same_key;
    auto others = is_at_top ? tables : std::vector<std::string>();
    for (const std::string& key : keys) (key.ends_with(ending) ? same_key : others).push_back(key);
    return nearest(unknown, same_key.empty() ? others : same_key);
  }
};

}  // namespace

std::vector<std::string> field_keys() {
  std::vector<std::string> keys;
  for_each_field(Config(), Settings(), [&](const char* key, auto&&...) { keys.emplace_back(key); });
  return keys;
}

std::vector<std::string> table_names() {
  std::vector<std::string> names;
  for (const std::string& key : field_keys()) {
    auto table = key.substr(0, key.find('.'));
    if (names.empty() || names.back() != table) names.push_back(std::move(table));
  }
  names.insert(names.end(), {"backends", "nixl"});
  return names;
}

Status read_field(std::string_view key, const Node& value, Config& config) {
  Status status;
  for_each_field(config, Settings(), [&](std::string_view name, auto kind, auto& field, auto&) {
    if (name == key) status = read_value(kind, value, field);
  });
  return status;
}

Status read_document(const Node& root, std::string_view source, Config& config) {
  if (root.type == Node::Type::table) return DocumentReader{source, config}.read_members(root, "");
  return invalid("{}: expected an object, found {}", source, root.describe());
}

Status read_config(const Config& given, Config& config) {
  if (given.disk.path && !given.disk.paths.empty()) {
    return invalid("Config: disk.path and disk.paths are both set: list every folder in paths");
  }
  return read_document(write_document(given, Sizes::in_bytes), "Config", config);
}

Node write_document(const Config& config, Sizes sizes, EmptyTables empty) {
  Node root;
  const auto add = [&](std::string_view key, std::optional<Node> value) {
    if (!value && empty == EmptyTables::omit) return;
    const auto table = key.substr(0, key.find('.'));
    if (root.find(table) == nullptr) root.children.push_back({.key = std::string(table)});
    if (!value) return;
    value->key = key.substr(table.size() + 1);
    root.children.back().children.push_back(std::move(*value));
  };
  for_each_field(config, Settings(), [&]<class Kind>(const char* key, Kind, auto& field, auto&) {
    add(key, field ? std::optional(write_value<Kind>(*field, sizes)) : std::nullopt);
  });
  if (config.backends) root.children.push_back(write_backends(*config.backends));
  return root;
}

void apply_config(const Config& config, Settings& settings) {
  for_each_field(config, settings, [](const char*, auto, auto& field, auto& setting) {
    // NOLINTNEXTLINE(bugprone-optional-value-conversion): only some settings are optional.
    if (field) setting = *field;
  });
  if (config.backends) settings.backends = *config.backends;
}

Config to_config(const Settings& settings) {
  Config config{.backends = settings.backends, .standalone = true};
  for_each_field(config, settings,
                 [](const char*, auto, auto& field, auto& setting) { field = setting; });
  return config;
}

}  // namespace kvactor::config
