#include "cli/http/node_api.hpp"

#include "runtime/node.hpp"
#include "runtime/observe/metrics.hpp"

namespace kvactor::cli::http {
namespace {

/// Only the leader shows the others, so that scraping every node counts each at most twice.
Response metrics_of(detail::Node& node) {
  Result<pb::Metrics> all = Status(Code::not_leader, {});
  if (node.statistics().cluster.is_leader) all = node.poll_metrics(node.settings().timeouts.peer);
  return {200, detail::prometheus_text(all ? *all : node.metrics(), true),
          "text/plain; version=0.0.4; charset=utf-8"};
}

Response health_of(detail::Node& node) {
  if (node.settings().cluster.is_set() && !node.statistics().cluster.has_leader) {
    return {503, R"({"status":"no leader"})"};
  }
  return {200, R"({"status":"ok"})"};
}

}  // namespace

Handler make_node_api(detail::Node& node, Handler rest) {
  return [&node, rest = std::move(rest)](const Request& request) {
    if (request.path != "/metrics" && request.path != health_path) return rest(request);
    if (request.method != "GET" && request.method != "HEAD") return refusal(405, "it takes GET");
    return request.path == health_path ? health_of(node) : metrics_of(node);
  };
}

}  // namespace kvactor::cli::http
