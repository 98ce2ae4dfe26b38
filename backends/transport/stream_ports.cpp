#include "backends/transport/stream_ports.hpp"

#include <cerrno>
#include <memory>
#include <sstream>

#include <ifaddrs.h>
#include <netinet/in.h>

#include "backends/file/small_files.hpp"
#include "backends/transport/socket.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::net {
namespace {

/// An address of the other IP version on the interface that has `own`, unless it is link-local.
std::optional<std::string> host_in_other_family(const Endpoint& own) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owned(first, freeifaddrs);
  std::string own_interface;
  std::map<std::string, std::string> others;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    const std::string host =
        Endpoint(each->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6))
            .host();
    if (host == own.host()) own_interface = each->ifa_name;
    if (family != own.family() && !host.starts_with("fe80:")) others.emplace(each->ifa_name, host);
  }
  const auto found = others.find(own_interface);
  return found == others.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

Status StreamPorts::lead_at_fixed_address() {
  if (!listen_) return {};
  const std::lock_guard lock(mutex_);
  leader_host_ = listen_->is_wildcard() ? "127.0.0.1" : listen_->host();
  leader_port_ = listen_->port();
  // The second port keeps this node in reach while it hands the lead over.
  return listen_at({listen_->host()}, "0.0.0.0:0,");
}

Status StreamPorts::lead_at(const std::string& advertised) {
  const std::lock_guard lock(mutex_);
  return listen_at({host_of(advertised)});
}

Status StreamPorts::follow(const Endpoint& own, const Endpoint& leader, const Traits& traits) {
  const std::lock_guard lock(mutex_);
  leader_host_ = leader.host();
  leader_port_ = leader.port();
  if (listen_ && !listen_->is_wildcard()) return listen_at({listen_->host()});
  // On the leader's host, the control link says nothing of how other hosts get there.
  if (traits.is_on_all_ipv4 && (leader.is_loopback() || leader.host() == own.host())) {
    if (listen_) return listen_at({listen_->host()});
    return listen_at({traits.is_on_all_ipv6 ? "::" : "0.0.0.0"});
  }
  std::vector<std::string> hosts{own.host()};
  // Such a leader may have members that have only the other IP version.
  if (acceptor_ && traits.is_on_all_ipv6 && (!listen_ || listen_->family() == AF_INET6)) {
    if (auto other = host_in_other_family(own)) hosts.push_back(*std::move(other));
  }
  return listen_at(hosts);
}

Status StreamPorts::listen_at(const std::vector<std::string>& hosts, const std::string& prefix) {
  if (!acceptor_) return {};
  std::string list;
  for (const std::string& host : hosts) {
    if (!ports_.contains(host)) {
      const auto endpoints = resolve(make_address(host, 0));
      Descriptor socket = endpoints ? listen_on(endpoints->front()) : Descriptor();
      if (!socket && !list.empty()) continue;
      if (!socket) {
        return core::refuse(Code::unreachable, "this node cannot listen for blocks on {}: {}", host,
                            endpoints ? cause(errno) : endpoints.message());
      }
      ports_.try_emplace(host, *acceptor_, std::move(socket));
    }
    list += (list.empty() ? "" : ",") + ports_.at(host).address;
  }
  address_ = prefix + list;
  return {};
}

std::string StreamPorts::address() const {
  const std::lock_guard lock(mutex_);
  return address_;
}

Result<std::vector<Endpoint>> StreamPorts::locate(const std::string& address) const {
  constexpr std::size_t most_endpoints = 4;
  const std::lock_guard lock(mutex_);
  std::vector<Endpoint> endpoints;
  std::istringstream list(address);
  for (std::string each; endpoints.size() < most_endpoints && std::getline(list, each, ',');) {
    if (is_wildcard(each)) {
      each = make_address(leader_host_, port_of(each) == 0 ? leader_port_ : port_of(each));
    }
    if (!is_numeric(each) || port_of(each) == 0) continue;
    if (const auto found = resolve(each)) endpoints.push_back(found->front());
  }
  if (endpoints.empty()) return Status(Code::unreachable, "that is not a numeric address");
  return endpoints;
}

void StreamPorts::stop() {
  const std::lock_guard lock(mutex_);
  acceptor_.reset();
  ports_.clear();
  address_.clear();
}

}  // namespace kvactor::backends::net
