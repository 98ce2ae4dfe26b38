#include "backends/transport/ucx/parameters.hpp"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include "backends/file/posix_file.hpp"
#include "core/devices/system_error.hpp"

namespace kvactor::backends::ucx {
namespace {

Parameters::Values tuned_defaults() {
  return {
      {"TLS", "^sm,self"},
      // Otherwise a host that does not answer holds up every other peer for minutes.
      {"TCP_CONN_NB", "y"},
      // UCX's handshake must wait for the greeting: see `Sender`.
      {"RESOLVE_REMOTE_EP_ID", "off"},
      // Otherwise UCX marks parts of the host's heap for huge pages, which outlasts its buffers.
      {"ALLOC_PRIO", "mmap,heap"},
      // For RDMA, where a rendezvous saves the copy.
      {"RNDV_THRESH", "32k"},
  };
}

/// UCX overruns a receive segment that is shorter than its peer's sent one, so no node may differ.
Parameters::Values fixed_values() {
  // A parcel and its headers. UCX gathers an eager message of several segments in memory of its
  // own.
  const std::string segment = std::to_string(core::cluster::parcel_bytes + 4_KiB);
  return {{"TCP_TX_SEG_SIZE", segment}, {"TCP_RX_SEG_SIZE", segment}};
}

bool is_in_environment(const std::string& key) {
  return std::getenv(("UCX_" + key).c_str()) != nullptr;
}

std::vector<std::string> items_of(const std::string& list) {
  std::vector<std::string> items = absl::StrSplit(list, ',', absl::SkipWhitespace());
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
    if (fixed_values().contains(key.starts_with("TCP_") ? key : "TCP_" + key)) {
      return core::refuse(Code::invalid_config,
                          "UCX's engine_config: {}: every node must have kvactor's own value",
                          item);
    }
    last = &(values[key] = std::string(absl::StripAsciiWhitespace(item.substr(equals + 1))));
  }
  return values;
}

/// UCX names an RDMA device by its ports. Any other name gives nothing.
std::string ports_of(const std::string& device) {
  std::string list;
  for (const auto& port : names_in("/sys/class/infiniband/" + device + "/ports")) {
    list += fmt::format(",{}:{}", device, port);
  }
  return list;
}

std::string listed_devices(const std::string& device_list) {
  std::string list;
  for (const std::string& device : items_of(device_list)) {
    const std::string ports = ports_of(device);
    list += ports.empty() ? "," + device : ports;
  }
  return list.erase(0, 1);
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address.starts_with("::ffff:127.") || address == "::1";
}

bool has_address(const ifaddrs& interface, const std::string& address) {
  if (interface.ifa_addr == nullptr) return false;
  if (in_addr wanted{}; inet_pton(AF_INET, address.c_str(), &wanted) == 1) {
    if (interface.ifa_addr->sa_family != AF_INET) return false;
    const in_addr own = reinterpret_cast<const sockaddr_in*>(interface.ifa_addr)->sin_addr;
    return own.s_addr == wanted.s_addr ||
           (is_loopback(address) && (interface.ifa_flags & IFF_LOOPBACK) != 0);
  }
  in6_addr wanted{};
  return interface.ifa_addr->sa_family == AF_INET6 &&
         inet_pton(AF_INET6, address.substr(0, address.find('%')).c_str(), &wanted) == 1 &&
         std::memcmp(&reinterpret_cast<const sockaddr_in6*>(interface.ifa_addr)->sin6_addr, &wanted,
                     sizeof wanted) == 0;
}

Result<std::string> devices_at(const std::string& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    return core::refuse_errno(errno, Code::out_of_resources,
                              "the network interfaces cannot be listed");
  }
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  for (const ifaddrs* interface = first; interface != nullptr; interface = interface->ifa_next) {
    if (!has_address(*interface, address)) continue;
    // An alias is called "eth0:1".
    std::string list(interface->ifa_name, std::strcspn(interface->ifa_name, ":"));
    for (const auto& device : names_in("/sys/class/net/" + list + "/device/infiniband")) {
      list += ports_of(device);
    }
    return list;
  }
  return core::refuse(Code::invalid_config, "UCX: no network interface has the address {}",
                      address);
}

Status choose_devices(const UcxSettings& settings, Parameters::Values& values) {
  if (std::string listed = listed_devices(settings.device_list); !listed.empty()) {
    values["NET_DEVICES"] = std::move(listed);
    return {};
  }
  if (!settings.interface_address) return {};
  const auto address = settings.interface_address();
  if (!address || address->empty()) return address.status();
  if (is_in_environment("NET_DEVICES") && !is_loopback(*address)) return {};
  const auto devices = devices_at(*address);
  if (!devices) return devices.status();
  values["NET_DEVICES"] = *devices;
  if (address->find(':') != address->npos) values["TCP_AF_PRIO"] = "inet6";
  return {};
}

}  // namespace

Result<Parameters> choose_parameters(const UcxSettings& settings) {
  auto given = parse(settings.engine_config);
  if (!given) return given.status();
  Parameters::Values defaults = tuned_defaults();
  if (!given->contains("NET_DEVICES")) {
    if (Status status = choose_devices(settings, defaults); !status) return status;
  }
  const auto is_overridden = [&](const std::string& key) {
    return given->contains(key) || (key != "NET_DEVICES" && is_in_environment(key));
  };
  std::erase_if(defaults, [&](const auto& value) { return is_overridden(value.first); });
  defaults.merge(fixed_values());
  return Parameters{std::move(defaults), std::move(*given)};
}

}  // namespace kvactor::backends::ucx
