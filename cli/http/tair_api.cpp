#include "cli/http/tair_api.hpp"

#include <map>

#include "backends/net/endpoint.hpp"
#include "cli/http/tair_wire.hpp"
#include "tair/client/config.hpp"
#include "tair/codes.hpp"
#include "tair/meta.hpp"

namespace kvactor::cli::http {
namespace {

using tair::Meta;

constexpr Duration call_timeout = std::chrono::seconds(10);

/// What each method is given, besides its request and its response.
struct Call {
  const std::shared_ptr<tair::Link>& link;
  const std::string& local_host;
  tair::Errand errand;
  /// For the methods that need a registered instance.
  Meta meta{};
};

template <class Request>
tair::Naming naming_of(const Request& request) {
  return {{request.block_keys().data(), static_cast<std::size_t>(request.block_keys_size())},
          {request.token_ids().data(), static_cast<std::size_t>(request.token_ids_size())}};
}

std::vector<std::string> list_of(const google::protobuf::RepeatedPtrField<std::string>& names) {
  return {names.begin(), names.end()};
}

/// How a worker joins this node's cluster.
tair::Destination destination_of(const Call& call) {
  const config::Settings::Cluster& cluster = call.link->node().settings().cluster;
  if (cluster.etcd) return {.cluster = cluster.name, .etcd = cluster.etcd};
  if (cluster.leader) return {{*cluster.leader}};
  if (!cluster.listen) {
    return cluster.name ? tair::Destination{{tair::embedded_address}, cluster.name}
                        : tair::Destination();
  }
  if (!cluster.listen->starts_with("0.0.0.0:") && !cluster.listen->starts_with("[::]:")) {
    return {{*cluster.listen}};
  }
  return {{backends::net::make_address(call.local_host, backends::net::port_of(*cluster.listen))}};
}

Status register_instance(const Call& call, const wire::RegisterInstanceRequest& request,
                         wire::RegisterInstanceResponse& response) {
  const Result<Meta> meta = Meta::enroll(call.link, from_wire(request), call.errand);
  if (!meta) return meta.status();
  response.set_storage_configs(
      tair::print_storage_configs(destination_of(call), meta->file_root()));
  return {};
}

Status get_instance_info(const Call& call, const wire::GetInstanceInfoRequest& request,
                         wire::GetInstanceInfoResponse& response) {
  if (request.instance_id().empty()) return {tair::codes::invalid_request, "instance_id is empty"};
  const Result<Meta> meta = Meta::find(call.link, request.instance_id(), call.errand);
  if (!meta) return meta.status();
  response.set_instance_group(meta->instance().registration().instance_group());
  *response.mutable_instance_info() = to_wire(meta->instance().registration());
  return {};
}

Status get_cache_location(const Call& call, const wire::GetCacheLocationRequest& request,
                          wire::GetCacheLocationResponse& response) {
  auto found =
      call.meta.match(call.errand, static_cast<kv_cache_manager::QueryType>(request.query_type()),
                      naming_of(request), from_wire(request.block_mask()), request.sw_size(),
                      list_of(request.location_spec_names()));
  *response.mutable_locations() = to_wire(std::move(*found));
  return found.status();
}

Status get_cache_meta(const Call& call, const wire::BlocksRequest& request,
                      wire::GetCacheMetaResponse& response) {
  auto found = call.meta.describe(call.errand, naming_of(request), from_wire(request.block_mask()));
  *response.mutable_locations() = to_wire(std::move(found->locations));
  for (std::string& meta : found->metas) response.add_metas(std::move(meta));
  return found.status();
}

Status start_write_cache(const Call& call, const wire::StartWriteCacheRequest& request,
                         wire::StartWriteCacheResponse& response) {
  auto started = call.meta.start_write(call.errand, naming_of(request),
                                       list_of(request.location_spec_group_names()),
                                       request.write_timeout_seconds());
  if (!started) return started.status();
  response.set_write_session_id(started->session);
  *response.mutable_block_mask() = to_wire(started->known);
  *response.mutable_locations() = to_wire(std::move(started->locations));
  return {};
}

Status finish_write_cache(const Call& call, const wire::FinishWriteCacheRequest& request,
                          wire::CommonResponse& /*response*/) {
  if (!request.has_success_blocks()) {
    return {tair::codes::invalid_request, "success_blocks is missing"};
  }
  return call.meta.finish_write(call.errand, request.write_session_id(),
                                from_wire(request.success_blocks()));
}

Status remove_cache(const Call& call, const wire::BlocksRequest& request,
                    wire::CommonResponse& /*response*/) {
  return call.meta.remove(call.errand, naming_of(request), from_wire(request.block_mask()));
}

Status trim_cache(const Call& call, const wire::TrimCacheRequest& request,
                  wire::CommonResponse& /*response*/) {
  switch (request.strategy()) {
    case wire::TS_REMOVE_ALL_CACHE:
      return call.meta.remove_all(call.errand);
    case wire::TS_REMOVE_ALL_META:
    case wire::TS_TIMESTAMP:
      return {tair::codes::unsupported, "as in Tair, only TS_REMOVE_ALL_CACHE trims"};
    default:
      return {tair::codes::invalid_request, "strategy is missing or unknown"};
  }
}

enum class Needs : std::uint8_t { nothing, instance };
using Route = std::function<Response(const std::shared_ptr<tair::Link>&, const Request&)>;

template <class In, class Out>
Route route(Status (*method)(const Call&, const In&, Out&), Needs needs = Needs::instance) {
  return [method, needs](const std::shared_ptr<tair::Link>& link, const Request& http) {
    In request;
    if (!from_json(http.body, request)) return Response{400, "{}"};
    Call call{link, http.local_host, link->errand(request.trace_id(), call_timeout)};
    Status status;
    if (needs == Needs::instance) {
      Result<Meta> meta = Meta::find(link, request.instance_id(), call.errand);
      status = meta.status();
      call.meta = std::move(*meta);
    }
    Out response;
    if (status) status = method(call, request, response);
    wire::Header& header = *response.mutable_header();
    header.mutable_status()->set_code(to_wire(status));
    header.mutable_status()->set_message(status.message());
    header.set_request_id(std::to_string(link->node().gate().fresh_id()));
    return Response{200, to_json(response)};
  };
}

}  // namespace

Handler make_tair_api(std::shared_ptr<tair::Link> link) {
  std::map<std::string, Route> routes{
      {"/api/registerInstance", route(register_instance, Needs::nothing)},
      {"/api/getInstanceInfo", route(get_instance_info, Needs::nothing)},
      {"/api/getCacheLocation", route(get_cache_location)},
      {"/api/getCacheMeta", route(get_cache_meta)},
      {"/api/startWriteCache", route(start_write_cache)},
      {"/api/finishWriteCache", route(finish_write_cache)},
      {"/api/removeCache", route(remove_cache)},
      {"/api/trimCache", route(trim_cache)},
  };
  return [link = std::move(link), routes = std::move(routes)](const Request& request) {
    const auto found = routes.find(request.path);
    if (found == routes.end()) return refusal(404, "there is no such method");
    if (request.method != "POST") return refusal(405, "it takes POST");
    return found->second(link, request);
  };
}

}  // namespace kvactor::cli::http
