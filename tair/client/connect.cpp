#include "tair/client/connect.hpp"

#include <fmt/format.h>

#include "runtime/api/failures.hpp"
#include "tair/client/process_wide.hpp"

namespace kvactor::tair {
namespace {

Result<config::Settings> settings_for(const Destination& destination, Duration connection_timeout) {
  Config layer{.cluster = {.name = destination.cluster, .etcd = destination.etcd}};
  if (destination.is_embedded()) return config::resolve(layer);

  config::Settings defaults;
  defaults.memory.size_bytes = 0;
  const auto others = static_cast<int>(std::max<std::size_t>(destination.addresses.size(), 1) - 1);
  defaults.timeouts.join = connection_timeout + others * defaults.timeouts.peer;

  // Where there is an etcd, it knows the leader better than any list.
  Result<config::Settings> settings = config::resolve(layer, defaults);
  if (destination.addresses.empty() || destination.etcd || (settings && settings->cluster.etcd))
    return settings;
  layer.cluster.leader = destination.addresses.front();
  defaults.cluster.other_leaders.assign(destination.addresses.begin() + 1,
                                        destination.addresses.end());
  // Tair's configuration has no place for the cluster's name.
  defaults.cluster.name = "";
  return config::resolve(layer, defaults);
}

}  // namespace

Result<std::shared_ptr<ManagerLink>> connect(const Destination& destination,
                                             Duration connection_timeout) {
  const std::string name =
      fmt::format("{} {} {}", fmt::join(destination.addresses, ","),
                  fmt::join(destination.etcd.value_or(std::vector<std::string>()), ","),
                  destination.cluster.value_or(""));
  return process_wide<ManagerLink>(name, [&]() -> Result<std::shared_ptr<ManagerLink>> {
    const Result<config::Settings> settings = settings_for(destination, connection_timeout);
    if (!settings) return settings.status();
    for (const std::string& warning : settings->warnings) detail::warn(warning);
    Result<std::shared_ptr<ManagerLink>> link = ManagerLink::start(*settings);
    if (link && destination.is_embedded()) backends::leak(*link);
    return link;
  });
}

}  // namespace kvactor::tair
