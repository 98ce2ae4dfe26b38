#include "cli/serve/ready_line.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/output/figures.hpp"
#include "cli/output/json_line.hpp"

namespace kvactor::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

std::string ready_text(const Ready& ready, const config::Settings& settings) {
  const config::Settings::Cluster& cluster = settings.cluster;
  std::string text = fmt::format("ready: {}", ready.role);
  if (cluster.name) text += ", cluster " + *cluster.name;
  if (cluster.listen) text += ", listen " + *cluster.listen;
  if (cluster.leader) text += ", leader " + *cluster.leader;
  if (cluster.etcd) text += fmt::format(", etcd {}", fmt::join(*cluster.etcd, ","));
  if (ready.http) text += ", http " + *ready.http;
  if (ready.files) {
    text += fmt::format(", files {} in {}", app::rounded_size(ready.files->size_bytes),
                        ready.files->folder);
  }
  text += ", memory " + app::rounded_size(settings.memory.size_bytes);
  if (!settings.disk.path) return text + ", no disk\n";
  return text + fmt::format(", disk {} in {}\n",
                            app::rounded_size(settings.disk.size_bytes.value_or(0)),
                            *settings.disk.path);
}

std::string ready_json(const Ready& ready, const config::Settings& settings) {
  const config::Settings::Disk& disk = settings.disk;
  return json_line({{"role", ready.role},
                    {"name", or_null(settings.cluster.name)},
                    {"listen", or_null(settings.cluster.listen)},
                    {"leader", or_null(settings.cluster.leader)},
                    {"etcd", or_null(settings.cluster.etcd)},
                    {"memory_bytes", settings.memory.size_bytes},
                    {"disk", or_null(disk.path)},
                    {"disk_bytes", disk.size_bytes.value_or(0)},
                    {"http", or_null(ready.http)},
                    {"file_storage", ready.files ? Json(ready.files->folder) : Json()},
                    {"file_storage_bytes", ready.files ? ready.files->size_bytes : 0}});
}

}  // namespace kvactor::cli
