#include "runtime/config/environment.hpp"

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <unistd.h>

#include "core/observe/log.hpp"
#include "runtime/config/backend_table.hpp"
#include "runtime/config/fields.hpp"
#include "runtime/config/json.hpp"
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
Status read_backend_variable(const std::string& name, const std::string& value, Config& layer) {
  if (name != "KVACTOR_BACKENDS") {
    return invalid(
        fmt::format("unknown variable {}; the nearest known one is KVACTOR_BACKENDS, which takes "
                    "names such as UCX,POSIX or a JSON object",
                    core::printable(name)));
  }
  const bool is_json = value.starts_with('{') || value.starts_with('[');
  const auto table = is_json ? parse_json(value, name)
                             : Result<Node>(Node{.type = Node::Type::string, .text = value});
  if (!table) return table.status();
  return read_backends(*table, name, layer.backends.emplace(Backends::none()));
}

Status read_variable(std::span<const Field> fields, const std::string& name,
                     const std::string& value, Config& layer) {
  if ((name + "_").starts_with("KVACTOR_BACKENDS_")) {
    return read_backend_variable(name, value, layer);
  }
  std::vector<std::string> in_same_table;
  for (const Field& field : fields) {
    if (name == field.variable()) {
      return within(name, field.read({.type = Node::Type::string, .text = value}, layer));
    }
    if (name == fmt::format("KVACTOR_{}", to_upper(field.table))) {
      return invalid(fmt::format("{} names a table and no key of it: set a variable such as {}",
                                 name, field.variable()));
    }
    if (name.starts_with(fmt::format("KVACTOR_{}_", to_upper(field.table)))) {
      in_same_table.push_back(field.variable());
    }
  }
  if (in_same_table.empty()) return {};
  return invalid(fmt::format("unknown variable {}; the nearest known one is {}",
                             core::printable(name), nearest(name, in_same_table)));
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

Result<Config> read_environment_layer(const Variables& variables) {
  const auto fields = all_fields();
  Config layer;
  for (const auto& [name, value] : variables) {
    if (auto status = read_variable(fields, name, value, layer); !status) return status;
  }
  return layer;
}

std::vector<std::string> misspelled_variables(const Variables& variables) {
  const auto fields = all_fields();
  std::vector<std::string> known{"KVACTOR_CONFIG", "KVACTOR_BACKENDS", "KVACTOR_LOG_LEVEL",
                                 "KVACTOR_HTTP_TOKEN"};
  for (const Field& field : fields) known.push_back(field.variable());

  std::vector<std::string> warnings;
  for (const auto& variable : variables) {
    const std::string& name = variable.first;
    if (std::ranges::count(known, name) != 0) continue;
    // It may be a known name with a slip or a suffix, or a known key under another table's name.
    std::vector<std::string> similar;
    for (const std::string& other : known) {
      if (edit_distance(name, other) <= 2 || name.starts_with(other + "_"))
        similar.push_back(other);
    }
    for (const Field& field : fields) {
      if (name.ends_with(fmt::format("_{}", to_upper(field.key))))
        similar.push_back(field.variable());
    }
    if (similar.empty()) continue;
    warnings.push_back(fmt::format("the variable {} is not used; the nearest known one is {}",
                                   core::printable(name), nearest(name, similar)));
  }
  return warnings;
}

}  // namespace kvactor::config
