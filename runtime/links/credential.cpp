#include "runtime/links/credential.hpp"

#include <cerrno>
#include <vector>

#include <fcntl.h>

#include "backends/file/small_files.hpp"
#include "backends/tls/credential.hpp"
#include "core/devices/system_error.hpp"

namespace kvactor::detail {
namespace {

namespace net = backends::net;

/// Without `cluster.credential` all addresses must be loopback, since a node on another host would
/// make a different credential for itself.
Status check_stays_on_host(const config::Settings::Cluster& cluster) {
  auto addresses = cluster.etcd.value_or(std::vector<std::string>());
  if (cluster.listen) addresses.push_back(*cluster.listen);
  if (cluster.leader) addresses.push_back(*cluster.leader);
  addresses.insert(addresses.end(), cluster.other_leaders.begin(), cluster.other_leaders.end());
  for (const std::string& address : addresses) {
    if (net::is_loopback(address)) continue;
    return core::refuse(Code::invalid_config,
                        "{} is not a loopback address, so the cluster needs a credential: run "
                        "`kvactor keygen` once, copy its file to each host, and set "
                        "cluster.credential",
                        address);
  }
  return {};
}

}  // namespace

Result<net::TlsContext> Credential::load(const config::Settings::Cluster& cluster) {
  if (cluster.credential) {
    const auto pem = net::read_small_file(AT_FDCWD, *cluster.credential);
    if (pem) return net::make_tls_context(*pem, *cluster.credential);
    return core::refuse_errno(errno, Code::invalid_config,
                              "cannot read the credential {} (cluster.credential)",
                              *cluster.credential);
  }
  if (Status status = check_stays_on_host(cluster); !status) return status;
  const auto proposed = net::make_credential();
  if (!proposed) return proposed.status();
  const auto pem = folder_.read_or_create(net::credential_name, *proposed, node_);
  if (!pem) return pem.status();
  host_pem_ = *pem;
  return net::make_tls_context(*pem, folder_.path_of(net::credential_name));
}

net::TlsContext Credential::restore() {
  if (host_pem_.empty()) return nullptr;
  const auto pem = folder_.read_or_create(net::credential_name, host_pem_, node_);
  if (!pem || *pem == host_pem_) return nullptr;
  net::TlsContext context = *net::make_tls_context(*pem, folder_.path_of(net::credential_name));
  if (context) host_pem_ = *pem;
  return context;
}

}  // namespace kvactor::detail
