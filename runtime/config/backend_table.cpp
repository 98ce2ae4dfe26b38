#include "runtime/config/backend_table.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>

#include "runtime/config/kinds.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

constexpr std::string_view known_backends = "GDS, GDS_MT, POSIX, UCX";

Status check_anything(const std::string& /*value*/) {
  return {};
}

Status check_assignments(const std::string& value) {
  // An item without "=" continues the value before it, as in "TLS=rc,tcp".
  const auto items = split_list(value);
  const auto lacks_key = [](const std::string& item) { return item.starts_with('='); };
  if (items.empty() ||
      (items.front().find('=') != std::string::npos && std::ranges::none_of(items, lacks_key))) {
    return {};
  }
  return invalid(fmt::format("{} is not a list of KEY=VALUE", excerpt(value)));
}

Status check_boolean(const std::string& value) {
  return Choice("true, false, yes, no, 1, 0").accept(value).status();
}

Status check_count(const std::string& value) {
  const auto count = parse_count(value);
  return count ? Count().accept(*count).status() : count.status();
}

Status check_size(const std::string& value) {
  const auto size = parse_size(value);
  return size ? Size().accept(*size).status() : size.status();
}

struct Parameter {
  std::string_view backend;
  std::string_view name;
  Status (*check)(const std::string&);
};

constexpr std::array<Parameter, 8> known_parameters{{
    {"UCX", "device_list", check_anything},
    {"UCX", "engine_config", check_assignments},
    {"POSIX", "use_uring", check_boolean},
    {"POSIX", "kernel_queue_size", check_count},
    {"GDS", "thread_count", check_count},
    {"GDS", "threads", check_count},
    {"GDS", "buffer_size", check_size},
    {"GDS", "max_request_size", check_size},
}};

const Parameter* find_parameter(std::string_view backend, std::string_view name) {
  if (backend == "GDS_MT") backend = "GDS";
  for (const Parameter& parameter : known_parameters) {
    if (parameter.backend == backend && parameter.name == name) return &parameter;
  }
  return nullptr;
}

Status check_name(const std::string& backend) {
  if (std::ranges::count(split_list(known_backends), backend) > 0) return {};
  return invalid(
      fmt::format("unknown backend {}; the known ones are {}", excerpt(backend), known_backends));
}

Status check_parameter(const std::string& backend, const std::string& name,
                       const Result<std::string>& value) {
  if (const auto text = Text().accept(name); !text) {
    return within(fmt::format("a parameter name of backends.{}", backend), text);
  }
  Status status = value ? Text{.may_be_empty = true}.accept(*value).status() : value.status();
  const Parameter* known = find_parameter(backend, name);
  if (status && known != nullptr) status = known->check(*value);
  return within(fmt::format("backends.{}.{}", backend, known != nullptr ? name : excerpt(name)),
                status);
}

Status check_synonyms(const std::string& backend, const Backends::Parameters& parameters) {
  if (find_parameter(backend, "threads") == nullptr || !parameters.contains("threads") ||
      !parameters.contains("thread_count") ||
      *parse_count(parameters.at("threads")) == *parse_count(parameters.at("thread_count"))) {
    return {};
  }
  return invalid(fmt::format(
      "backends.{}: threads and thread_count are one parameter, but have two values", backend));
}

Status read_backend(const Node& entry, std::string_view source, Backends& backends) {
  const auto here = place(source, entry.line);
  const auto backend = to_upper(entry.key);
  if (const auto status = check_name(backend); !status) return within(here, status);
  if (backends.enabled(backend)) {
    return invalid(fmt::format("{}: the backend {} is given twice", here, backend));
  }
  if (entry.type != Node::Type::table) {
    return invalid(fmt::format(
        "{}: backends.{}: expected a table of parameters, found {}; to disable it, leave it out",
        here, backend, entry.describe()));
  }
  Backends::Parameters parameters;
  for (const Node& parameter : entry.children) {
    const auto value = parameter.scalar();
    if (const auto status = check_parameter(backend, parameter.key, value); !status) {
      return within(place(source, parameter.line), status);
    }
    parameters.emplace(parameter.key, *value);
  }
  if (const auto status = check_synonyms(backend, parameters); !status) return within(here, status);
  backends.add(backend, std::move(parameters));
  return {};
}

}  // namespace

Status read_backends(const Node& node, std::string_view source, Backends& backends) {
  if (node.type == Node::Type::table) {
    for (const Node& entry : node.children) {
      if (auto status = read_backend(entry, source, backends); !status) return status;
    }
    return {};
  }
  const auto names = node.items();
  if (!names) {
    return invalid(fmt::format("{}: backends: expected a table or a list of names, found {}",
                               place(source, node.line), node.describe()));
  }
  for (const auto& name : *names) {
    auto status = read_backend({.key = name, .line = node.line}, source, backends);
    if (!status) return status;
  }
  return {};
}

Status check_backends(const Backends& backends) {
  auto checked = Backends::none();
  return read_backends(write_backends(backends), "Config", checked);
}

std::vector<std::string> unused_parameters(const Backends& backends) {
  std::vector<std::string> warnings;
  for (const auto& [backend, parameters] : backends) {
    for (const auto& parameter : parameters) {
      if (find_parameter(backend, parameter.first) != nullptr) continue;
      warnings.push_back(fmt::format("backends.{}: kvactor does not use the parameter {}", backend,
                                     excerpt(parameter.first)));
    }
  }
  return warnings;
}

Node write_backends(const Backends& backends) {
  Node table{.key = "backends"};
  for (const auto& [backend, parameters] : backends) {
    Node entry{.key = backend};
    for (const auto& [name, value] : parameters) {
      entry.children.push_back({.type = Node::Type::string, .key = name, .text = value});
    }
    table.children.push_back(std::move(entry));
  }
  return table;
}

PosixParameters posix_parameters(const Backends& backends) {
  PosixParameters posix;
  for (const auto& [name, value] : backends.parameters("POSIX").value_or(Backends::Parameters())) {
    if (name == "use_uring") posix.use_uring = Choice("true, yes, 1").accept(value).ok();
    if (name == "kernel_queue_size") posix.kernel_queue_size = *parse_count(value);
  }
  return posix;
}

}  // namespace kvactor::config
