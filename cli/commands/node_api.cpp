#include "cli/commands/node_api.hpp"

#include "runtime/observe/metrics.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::cli {
namespace {

/// Only the leader reports the other nodes' metrics too, so that scraping every node counts each at
/// most twice.
app::http::Response metrics_of(detail::Node& node) {
  Result<pb::Metrics> all = Status(Code::not_leader, {});
  if (node.statistics().cluster.is_leader) all = node.poll_metrics(node.settings().timeouts.peer);
  return {200, detail::prometheus_text(all ? *all : node.metrics(), true),
          "text/plain; version=0.0.4; charset=utf-8"};
}

/// A node without a leader is healthy but not ready: it still serves its own blocks, and a restart
/// would lose them.
app::http::Response health_of(detail::Node& node, bool needs_leader) {
  if (node.settings().cluster.is_set() && !node.statistics().cluster.has_leader) {
    return {needs_leader ? 503U : 200U, R"({"status":"no leader"})"};
  }
  return {200, R"({"status":"ok"})"};
}

}  // namespace

app::http::Handler make_node_api(detail::Node& node, app::http::Handler rest) {
  return [&node, rest = std::move(rest)](const app::http::Request& request) {
    if (request.path != "/metrics" && !app::http::is_probe(request.path)) return rest(request);
    if (request.method != "GET" && request.method != "HEAD")
      return app::http::refusal(405, "it takes GET");
    return app::http::is_probe(request.path) ? health_of(node, request.path == "/readyz")
                                             : metrics_of(node);
  };
}

}  // namespace kvactor::cli
