#include "runtime/config/backend_table.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/config/kinds.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

constexpr std::string_view known_backends = "GDS, GDS_MT, POSIX, UCX";

Status check_assignments(const std::string& value) {
  // An item without "=" continues the value before it, as in "TLS=rc,tcp".
  const auto items = split_list(value);
  const auto lacks_key = [](const std::string& item) { return item.starts_with('='); };
  if (items.empty() ||
      (items.front().find('=') != std::string::npos && std::ranges::none_of(items, lacks_key))) {
    return {};
  }
  return invalid("{} is not a list of KEY=VALUE", excerpt(value));
}

Status check_boolean(const std::string& value) {
  return Choice{"true, false, yes, no, 1, 0"}.parse(value).status();
}

template <class Kind>
Status check_as(const std::string& value) {
  return Kind().parse(value).status();
}

struct Parameter {
  std::string_view backend;
  std::string_view name;
  Status (*check)(const std::string&);
};

constexpr std::array<Parameter, 8> known_parameters{{
    {"UCX", "device_list", nullptr},
    {"UCX", "engine_config", check_assignments},
    {"POSIX", "use_uring", check_boolean},
    {"POSIX", "kernel_queue_size", check_as<Count>},
    {"GDS", "thread_count", check_as<Count>},
    {"GDS", "threads", check_as<Count>},
    {"GDS", "buffer_size", check_as<Size>},
    {"GDS", "max_request_size", check_as<Size>},
}};

const Parameter* find_parameter(std::string_view backend, std::string_view name) {
  if (backend == "GDS_MT") backend = "GDS";
  for (const Parameter& parameter : known_parameters) {
    if (parameter.backend == backend && parameter.name == name) return &parameter;
  }
  return nullptr;
}

Status check_parameter(const std::string& backend, const std::string& name,
                       const Result<std::string>& value) {
  if (const auto text = Text::parse(name); !text) {
    return within(fmt::format("a parameter name of backends.{}", backend), text);
  }
  Status status = value ? check_one_line(*value) : value.status();
  const Parameter* known = find_parameter(backend, name);
  if (status && known != nullptr && known->check != nullptr) status = known->check(*value);
  return within(fmt::format("backends.{}.{}", backend, known != nullptr ? name : excerpt(name)),
                status);
}

Status check_synonyms(const std::string& backend, const Backends::Parameters& parameters) {
  if (find_parameter(backend, "threads") == nullptr || !parameters.contains("threads") ||
      !parameters.contains("thread_count") ||
      *parse_count(parameters.at("threads")) == *parse_count(parameters.at("thread_count"))) {
    return {};
  }
  return invalid("backends.{}: threads and thread_count are one parameter, but have two values",
                 backend);
}

Status read_backend(const Node& entry, std::string_view source, Backends& backends) {
  const auto here = place(source, entry.line);
  const auto backend = to_upper(entry.key);
  if (!is_listed(backend, known_backends)) {
    return invalid("{}: unknown backend {}; the known ones are {}", here, excerpt(backend),
                   known_backends);
  }
  if (backends.enabled(backend)) {
    return invalid("{}: the backend {} is given twice", here, backend);
  }
  if (entry.type != Node::Type::table) {
    return invalid(
        "{}: backends.{}: expected a table of parameters, found {}; to disable it, leave it out",
        here, backend, entry.describe());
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
    return invalid("{}: backends: expected a table or a list of names, found {}",
                   place(source, node.line), node.describe());
  }
  for (const auto& name : *names) {
    auto status = read_backend({.key = name, .line = node.line}, source, backends);
    if (!status) return status;
  }
  return {};
}

void warn_of_unused_parameters(const Backends& backends, std::vector<std::string>& warnings) {
  for (const auto& [backend, parameters] : backends) {
    for (const auto& parameter : parameters) {
      if (find_parameter(backend, parameter.first) != nullptr) continue;
      warnings.push_back(fmt::format("backends.{}: kvactor does not use the parameter {}", backend,
                                     excerpt(parameter.first)));
    }
  }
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
    if (name == "use_uring") posix.use_uring = Choice{"true, yes, 1"}.parse(value).ok();
    if (name == "kernel_queue_size") posix.kernel_queue_size = *parse_count(value);
  }
  return posix;
}

std::optional<core::DirectSettings> direct_settings(const Backends& backends) {
  // Each reader is a thread with a CUDA stream, for each GPU.
  constexpr std::uint64_t most_readers = 64;
  const bool is_threaded = backends.enabled("GDS_MT");
  const auto parameters = backends.parameters(is_threaded ? "GDS_MT" : "GDS");
  if (!parameters) return std::nullopt;

  const auto whole_pages = [](const std::string& size) {
    return std::max<std::uint64_t>(*parse_size(size) / core::page_bytes, 1) * core::page_bytes;
  };
  core::DirectSettings settings;
  if (is_threaded) settings.readers = 4;
  for (const auto& [name, value] : *parameters) {
    if (name == "thread_count" || name == "threads") {
      settings.readers = static_cast<std::uint32_t>(std::min(*parse_count(value), most_readers));
    }
    if (name == "buffer_size") settings.staging_bytes = whole_pages(value);
    if (name == "max_request_size") settings.request_bytes = whole_pages(value);
  }
  return settings;
}

}  // namespace kvactor::config
