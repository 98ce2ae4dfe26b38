#include "runtime/config/environment.hpp"

#include <span>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <unistd.h>

#include "core/log.hpp"
#include "runtime/config/backend_table.hpp"
#include "runtime/config/fields.hpp"
#include "runtime/config/json.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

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
    if (!value.empty()) variables.emplace(assignment.substr(0, equals), value);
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

}  // namespace kvactor::config
