#include <algorithm>
#include <functional>
#include <string_view>

#include <unistd.h>

#include "core/observe/log.hpp"
#include "runtime/config/backend_table.hpp"
#include "runtime/config/fields.hpp"
#include "runtime/config/layers.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

// For each Service of a pod's namespace, Kubernetes sets NAME_SERVICE_HOST, NAME_SERVICE_PORT,
// NAME_PORT and more that start with the last two. No key of kvactor's has such a name.
bool is_of_kubernetes_service(std::string_view name, std::string_view value) {
  const auto has = [name](std::string_view piece) { return name.find(piece) != name.npos; };
  if (name.ends_with("_SERVICE_HOST") || has("_SERVICE_PORT")) return true;
  return std::ranges::any_of(split_list("tcp, udp, sctp"), [&](const std::string& protocol) {
    if (name.ends_with("_PORT") && value.starts_with(protocol + "://")) return true;
    return has("_PORT_") && has(fmt::format("_{}", to_upper(protocol)));
  });
}

// One variable holds the whole backend table, because a layer replaces that table whole.
Status read_backend_variable(const std::string& name, const std::string& value, Config& config) {
  if (name != "KVACTOR_BACKENDS") {
    return invalid(
        "unknown variable {}; the nearest known one is KVACTOR_BACKENDS, which takes "
        "names such as UCX,POSIX or a JSON object",
        core::printable(name));
  }
  const bool is_json = value.starts_with('{') || value.starts_with('[');
  const auto table = is_json ? parse_json(value, name)
                             : Result<Node>(Node{.type = Node::Type::string, .text = value});
  if (!table) return table.status();
  return read_backends(*table, name, config.backends.emplace(Backends::none()));
}

/// A comma may be part of a folder's name, so a list of folders is written as in JSON.
Result<Node> value_of_variable(const std::string& name, const std::string& value) {
  const bool is_list = name == "KVACTOR_DISK_PATH" && value.starts_with('[') &&
                       trim(std::string_view(value).substr(1)).starts_with('"');
  if (is_list) return parse_json(value, name);
  return Node{.type = Node::Type::string, .text = value};
}

std::string variable_of(std::string key) {
  std::ranges::replace(key, '.', '_');
  return "KVACTOR_" + to_upper(key);
}

Status read_variable(const std::string& name, const std::string& value, Config& config,
                     std::vector<std::string>& warnings) {
  constexpr std::string_view without_key =
      "KVACTOR_CONFIG, KVACTOR_BACKENDS, KVACTOR_LOG_LEVEL, KVACTOR_HTTP_TOKEN";
  if ((name + "_").starts_with("KVACTOR_BACKENDS_")) {
    return read_backend_variable(name, value, config);
  }
  if (is_listed(name, without_key)) return {};

  // A name is similar if it is a known one with a slip or a suffix, or has the key of one.
  const auto resembles = [&](const std::string& known) {
    return edit_distance(name, known) <= 2 || name.starts_with(known + "_");
  };
  auto similar = split_list(without_key);
  std::erase_if(similar, std::not_fn(resembles));
  std::vector<std::string> in_same_table;
  for (const std::string& key : field_keys()) {
    const auto known = variable_of(key);
    const auto table = variable_of(key.substr(0, key.find('.')));
    if (name == known) {
      const Result<Node> node = value_of_variable(name, value);
      return node ? within(name, read_field(key, *node, config)) : node.status();
    }
    if (name == table) {
      return invalid("{} names a table and no key of it: set a variable such as {}", name, known);
    }
    if (name.starts_with(table + "_")) in_same_table.push_back(known);
    if (resembles(known) || name.ends_with(known.substr(table.size()))) similar.push_back(known);
  }
  if (!in_same_table.empty()) {
    return invalid("unknown variable {}; the nearest known one is {}", core::printable(name),
                   nearest(name, in_same_table));
  }
  if (similar.empty()) return {};
  warnings.push_back(fmt::format("the variable {} is not used; the nearest known one is {}",
                                 core::printable(name), nearest(name, similar)));
  return {};
}

}  // namespace

Variables current_variables() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view assignment = *entry;
    const auto equals = assignment.find('=');
    if (!assignment.starts_with("KVACTOR_") || equals == std::string_view::npos) continue;
    const auto value = trim(assignment.substr(equals + 1));
    const auto name = assignment.substr(0, equals);
    if (!value.empty() && !is_of_kubernetes_service(name, value)) variables.emplace(name, value);
  }
  return variables;
}

Status read_variables(const Variables& variables, Config& config,
                      std::vector<std::string>& warnings) {
  for (const auto& [name, value] : variables) {
    if (auto status = read_variable(name, value, config, warnings); !status) return status;
  }
  return {};
}

}  // namespace kvactor::config
