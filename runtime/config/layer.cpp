#include "runtime/config/layer.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include <fmt/core.h>

#include "runtime/config/backend_table.hpp"
#include "runtime/config/fields.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

// A key that is right but stands under the wrong table is a better hint than a similar spelling.
std::string suggest(std::string_view table, const Node& unknown) {
  const bool is_table = table.empty() && unknown.type == Node::Type::table;
  if (is_table) return nearest(unknown.key, table_names());
  if (table == "nixl") return "nixl.backends";

  const auto typed = table.empty() ? unknown.key : fmt::format("{}.{}", table, unknown.key);
  std::vector<std::string> same_key;
  std::vector<std::string> others = table.empty() ? table_names() : std::vector<std::string>();
  for (const Field& field : all_fields()) {
    (field.key == to_lower(unknown.key) ? same_key : others).push_back(field.name());
  }
  return nearest(typed, same_key.empty() ? others : same_key);
}

Status unknown_key(std::string_view table, const Node& node, std::string_view source) {
  const auto typed = table.empty() ? node.key : fmt::format("{}.{}", table, node.key);
  return invalid(fmt::format("{}: unknown key {}; the nearest known key is \"{}\"",
                             place(source, node.line), excerpt(typed), suggest(table, node)));
}

Status add_backends(const Node& node, std::string_view source, Config& layer) {
  if (node.type == Node::Type::null) return {};
  if (!layer.backends) layer.backends = Backends::none();
  return read_backends(node, source, *layer.backends);
}

Status read_member(std::span<const Field> fields, std::string_view table, const Node& member,
                   std::string_view source, Config& layer) {
  if (table == "nixl" && member.key == "backends") return add_backends(member, source, layer);
  const auto field = std::ranges::find_if(
      fields, [&](const Field& known) { return known.table == table && known.key == member.key; });
  if (field == fields.end()) return unknown_key(table, member, source);
  if (member.type == Node::Type::null) return {};
  return within(place(source, member.line), within(field->name(), field->read(member, layer)));
}

Status read_table(std::span<const Field> fields, const Node& table, std::string_view source,
                  Config& layer) {
  if (std::ranges::count(table_names(), table.key) == 0) return unknown_key({}, table, source);
  if (table.key == "backends") return add_backends(table, source, layer);
  if (table.type != Node::Type::table && table.type != Node::Type::null) {
    return invalid(fmt::format("{}: {}: expected a table, found {}", place(source, table.line),
                               table.key, table.describe()));
  }
  for (const Node& member : table.children) {
    if (auto status = read_member(fields, table.key, member, source, layer); !status) return status;
  }
  return {};
}

// JSON has no dotted keys, but messages and the manual write "memory.size", so people do too.
Status read_dotted_key(std::span<const Field> fields, const Node& root, const Node& dotted,
                       std::string_view source, Config& layer) {
  const std::size_t dot = dotted.key.find('.');
  Node table{.key = dotted.key.substr(0, dot), .children = {dotted}, .line = dotted.line};
  const std::string& key = table.children[0].key.erase(0, dot + 1);
  if (std::ranges::count(table_names(), table.key) == 0) return unknown_key({}, dotted, source);
  if (const Node* nested = root.find(table.key);
      nested != nullptr && nested->find(key) != nullptr) {
    return invalid(
        fmt::format("{}: {} is given twice", place(source, dotted.line), excerpt(dotted.key)));
  }
  return read_table(fields, table, source, layer);
}

}  // namespace

std::vector<std::string> table_names() {
  std::vector<std::string> names;
  for (const Field& field : all_fields()) {
    if (names.empty() || names.back() != field.table) names.emplace_back(field.table);
  }
  names.insert(names.end(), {"backends", "nixl"});
  return names;
}

Result<Config> read_layer(const Node& root, std::string_view source) {
  if (root.type != Node::Type::table) {
    return invalid(fmt::format("{}: expected an object, found {}", source, root.describe()));
  }
  const auto fields = all_fields();
  Config layer;
  for (const Node& table : root.children) {
    const Status status = table.key.find('.') == std::string::npos
                              ? read_table(fields, table, source, layer)
                              : read_dotted_key(fields, root, table, source, layer);
    if (!status) return status;
  }
  return layer;
}

Node write_layer(const Config& layer, Sizes sizes) {
  Node root;
  for (const Field& field : all_fields()) {
    auto value = field.write(layer, sizes);
    if (!value) continue;
    value->key = field.key;
    if (root.find(field.table) == nullptr)
      root.children.push_back({.key = std::string(field.table)});
    root.children.back().children.push_back(std::move(*value));
  }
  if (layer.backends) root.children.push_back(write_backends(*layer.backends));
  return root;
}

Status apply_layer(const Config& layer, Settings& settings) {
  for (const Field& field : all_fields()) {
    if (const auto status = field.apply(layer, settings); !status) {
      return within("Config", within(field.name(), status));
    }
  }
  if (!layer.backends) return {};
  settings.backends = *layer.backends;
  return check_backends(settings.backends);
}

Config to_layer(const Settings& settings) {
  Config layer{.backends = settings.backends};
  for (const Field& field : all_fields()) field.extract(settings, layer);
  return layer;
}

Node write_all_tables(const Settings& settings) {
  const auto written = write_layer(to_layer(settings), Sizes::in_bytes);
  Node root;
  for (const auto& name : table_names()) {
    if (name == "nixl") continue;
    const Node* table = written.find(name);
    root.children.push_back(table != nullptr ? *table : Node{.key = name});
  }
  return root;
}

}  // namespace kvactor::config
