#include "backends/transport/ucx/parameters.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include "core/model/refusal.hpp"

namespace kvactor::backends::ucx {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t max_rails = 4;

Parameters::Values tuned_defaults(std::size_t ports) {
  return {
      // UCX 1.13 aborts when it closes an endpoint whose handshake still waits on a datagram lane.
      // These two keep such lanes out. A stream's lifeline does the work of the keepalive.
      {"TLS", "rc"},
      {"KEEPALIVE_INTERVAL", "inf"},
      // The sender writes into the receiver's buffer. For a read, it would give out the pool's key.
      {"RNDV_SCHEME", "put_zcopy"},
      {"RNDV_THRESH", "16k"},
      {"MAX_RNDV_RAILS", std::to_string(std::min(ports, max_rails))},
      // Otherwise UCX marks parts of the host's heap for huge pages, which outlasts its buffers.
      {"ALLOC_PRIO", "mmap,heap"},
      {"IB_ALLOC", "mmap,heap"},
  };
}

Names items_of(const std::string& list) {
  Names items = absl::StrSplit(list, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

Result<Parameters::Values> parse(const std::string& engine_config) {
  Parameters::Values values;
  std::string* last = nullptr;
  for (const std::string& item : items_of(engine_config)) {
    const std::size_t equals = item.find('=');
    if (equals == 0 || (equals == item.npos && last == nullptr)) {
      return core::refuse(Code::invalid_config, "UCX's engine_config: '{}' is not KEY=VALUE", item);
    }
    if (equals == item.npos) {
      *last += "," + item;
      continue;
    }
    std::string key(absl::StripAsciiWhitespace(item.substr(0, equals)));
    if (key.starts_with("UCX_")) key.erase(0, 4);
    last = &(values[key] = std::string(absl::StripAsciiWhitespace(item.substr(equals + 1))));
  }
  // UCX would refuse the keys of a transport that is not in use.
  std::erase_if(values, [](const auto& value) { return value.first.starts_with("TCP_"); });
  return values;
}

bool has(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool selects(const std::string& name, const Port& port) {
  return name == "all" || name == port.name || has(port.aliases, name);
}

/// Returns the usable ones among the ports that these names select.
Result<Names> usable_ports(const Names& names, const Hardware& hardware) {
  Names usable;
  Names defects;
  for (const Port& port : hardware.ports) {
    if (std::ranges::none_of(names, [&](auto& name) { return selects(name, port); })) continue;
    if (port.defect.empty()) {
      usable.push_back(port.name);
    } else {
      defects.push_back(port.name + " " + port.defect);
    }
  }
  if (!usable.empty()) return usable;
  if (!defects.empty()) return core::refuse(Code::unreachable, "{}", fmt::join(defects, "; "));
  if (hardware.ports.empty()) return Status(Code::miss, "this host has no RDMA device");
  return core::refuse(Code::miss, "[backends.UCX] names only {}, without RDMA",
                      fmt::join(names, ", "));
}

Result<Names> named_ports(const Names& names, const UcxSettings& settings,
                          const Hardware& hardware) {
  Names unknown = names;
  std::erase_if(unknown, [&](const std::string& name) {
    return name == "all" || has(hardware.interfaces, name) ||
           std::ranges::any_of(hardware.ports, [&](auto& port) { return selects(name, port); });
  });
  if (!unknown.empty()) {
    const Status status =
        core::refuse(Code::invalid_config, "[backends.UCX]: this host has no device {}",
                     fmt::join(unknown, ", "));
    if (unknown.size() == names.size()) return status;
    if (settings.warn) settings.warn(status.message());
  }
  return usable_ports(names, hardware);
}

/// The variable may be meant for another user of UCX, so it only narrows the choice.
Result<Names> found_ports(const Hardware& hardware) {
  if (const char* const preferred = std::getenv("UCX_NET_DEVICES")) {
    if (auto ports = usable_ports(items_of(preferred), hardware)) return ports;
  }
  return usable_ports({"all"}, hardware);
}

}  // namespace

Result<Parameters> choose_parameters(const UcxSettings& settings, const Hardware& hardware) {
  auto given = parse(settings.engine_config);
  if (!given) return given.status();
  const auto devices = given->extract("NET_DEVICES");
  const Names names = items_of(devices ? devices.mapped() : settings.device_list);
  auto ports = names.empty() ? found_ports(hardware) : named_ports(names, settings, hardware);
  if (!ports) return ports.status();

  Parameters::Values defaults = tuned_defaults(ports->size());
  std::erase_if(defaults, [&](const auto& value) { return given->contains(value.first); });
  return Parameters{*std::move(ports), std::move(defaults), *std::move(given)};
}

}  // namespace kvactor::backends::ucx
