#include "backends/transport/addresses.hpp"

#include <algorithm>
#include <cerrno>

#include "backends/file/small_files.hpp"
#include "backends/transport/socket.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::net {
namespace {

bool covers(const Endpoint& listen, const Endpoint& target) {
  if (listen.host() == target.host()) return true;
  if (!listen.is_wildcard()) return false;
  if (listen.family() == AF_INET && target.family() != AF_INET) return false;
  if (target.is_loopback()) return true;
  const auto source = source_towards(target);
  return source && source->host() == target.host();
}

/// Gives this host's address on the route to any of `addresses`. Loopback is the last choice, since
/// no other host could use it.
Result<std::string> source_towards_any(const std::vector<std::string>& addresses, int family) {
  Result<std::string> best =
      Status(Code::unreachable, "cluster.listen is IPv4, but etcd has no such address");
  for (const std::string& address : addresses) {
    const auto endpoints = resolve(address);
    if (!endpoints && !best) best = endpoints.status();
    for (const Endpoint& endpoint : *endpoints) {
      if (family != AF_UNSPEC && endpoint.family() != family) continue;
      const auto source = source_towards(endpoint);
      if (source && !source->is_loopback()) return source->host();
      if (source) best = source->host();
      if (!best)
        best = core::refuse(Code::unreachable, "no route to {}: {}", address, cause(errno));
    }
  }
  return best;
}

}  // namespace

bool Addresses::may_lead() const {
  if (!listen || !etcd.empty()) return false;
  if (!leader) return true;
  if (port_of(*leader) != listen->port()) return false;
  return std::ranges::any_of(*resolve(*leader),
                             [this](const Endpoint& each) { return covers(*listen, each); });
}

Result<std::string> advertised_host(const Endpoint& own, const std::vector<std::string>& etcd) {
  if (!own.is_wildcard()) return own.host();
  // The listener must cover the address.
  auto source = source_towards_any(etcd, own.family() == AF_INET ? AF_INET : AF_UNSPEC);
  if (source && is_loopback(make_address(*source, 0))) return no_address_to_advertise();
  return source;
}

Status no_address_to_advertise() {
  return {Code::invalid_config,
          "cluster.listen is a wildcard and etcd is reached over loopback, so other hosts would be "
          "told a loopback address: put this host's own address in cluster.listen"};
}

Result<Endpoint> resolve_listen(const std::string& address) {
  const auto endpoints = resolve(address);
  std::string why = endpoints.message();
  for (const Endpoint& endpoint : *endpoints) {
    if (bind_socket(endpoint) || errno == EADDRINUSE) return endpoint;
    why = cause(errno);
  }
  return core::refuse(Code::invalid_config, "cannot listen on {} (cluster.listen): {}", address,
                      why);
}

}  // namespace kvactor::backends::net
