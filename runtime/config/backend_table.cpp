#include "runtime/config/backend_table.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/config/kinds.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/config/secrets.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

constexpr std::string_view known_backends = "GDS, GDS_MT, OBJ, POSIX, UCX";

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

bool is_true(const std::string& value) {
  return Choice{"true, yes, 1"}.parse(value).ok();
}

Status check_bucket(const std::string& value) {
  if (value.find('/') == value.npos) return StoreUrl::parse("s3://" + value).status();
  return invalid("expected only the bucket's name; store.url takes a prefix too");
}

Status check_scheme(const std::string& value) {
  return Choice{"http, https"}.parse(value).status();
}

/// The message never quotes the value.
Status check_secret(const std::string& value) {
  if (value == hidden_value) {
    return invalid("this configuration was printed without its secrets: fill the value in");
  }
  return check_one_line(value) ? Status() : invalid("the value is not one line of UTF-8");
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

constexpr std::array<Parameter, 17> known_parameters{{
    {"UCX", "device_list", nullptr},
    {"UCX", "engine_config", check_assignments},
    {"POSIX", "use_uring", check_boolean},
    {"POSIX", "kernel_queue_size", check_as<Count>},
    {"GDS", "thread_count", check_as<Count>},
    {"GDS", "threads", check_as<Count>},
    {"GDS", "buffer_size", check_as<Size>},
    {"GDS", "max_request_size", check_as<Size>},
    {"OBJ", "bucket", check_bucket},
    {"OBJ", "endpoint_override", check_as<Endpoint>},
    {"OBJ", "scheme", check_scheme},
    {"OBJ", "region", check_as<Region>},
    {"OBJ", "use_virtual_addressing", check_boolean},
    {"OBJ", "ca_bundle", check_as<Path>},
    {"OBJ", "access_key", nullptr},
    {"OBJ", "secret_key", nullptr},
    {"OBJ", "session_token", nullptr},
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
  Status status = value.status();
  if (status) status = is_secret(name) ? check_secret(*value) : check_one_line(*value);
  const Parameter* known = find_parameter(backend, name);
  // Templates of an OBJ table leave what they do not set empty.
  const bool is_unset = backend == "OBJ" && value->empty();
  if (status && known != nullptr && known->check != nullptr && !is_unset) {
    status = known->check(*value);
  }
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
    if (name == "use_uring") posix.use_uring = is_true(value);
    if (name == "kernel_queue_size") posix.kernel_queue_size = *parse_count(value);
  }
  return posix;
}

ObjParameters obj_parameters(const Backends& backends) {
  const auto parameters = backends.parameters("OBJ").value_or(Backends::Parameters());
  ObjParameters obj;
  for (const auto& [name, value] : parameters) {
    if (value.empty()) continue;
    if (name == "bucket") obj.url = *StoreUrl::parse("s3://" + value);
    if (name == "endpoint_override") {
      const auto scheme = parameters.find("scheme");
      const bool is_plain = value.find("://") == value.npos && scheme != parameters.end() &&
                            Choice{"http"}.parse(scheme->second).ok();
      obj.endpoint = *Endpoint::parse(fmt::format("{}{}", is_plain ? "http://" : "", trim(value)));
    }
    if (name == "region") obj.region = *Region::parse(value);
    if (name == "use_virtual_addressing") obj.uses_virtual_addressing = is_true(value);
    if (name == "ca_bundle") obj.ca_bundle = *Path::parse(value);
    if (name == "access_key") obj.access_key = trim(value);
    if (name == "secret_key") obj.secret_key = trim(value);
    if (name == "session_token") obj.session_token = trim(value);
  }
  return obj;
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
