#include "tair/serve/front_end.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "app/input/configuration.hpp"
#include "backends/transport/endpoint.hpp"
#include "core/model/limits.hpp"
#include "tair/config/config.hpp"
#include "tair/errors/codes.hpp"
#include "tair/meta/meta.hpp"
#include "tair/serve/wire.hpp"

namespace kvactor::tair {
namespace {

constexpr Duration call_timeout = std::chrono::seconds(10);

/// The state that all requests share.
class Service {
 public:
  explicit Service(std::shared_ptr<ManagerLink> link) : link_(std::move(link)) {}

  [[nodiscard]] const ManagerLink& link() const { return *link_; }

  Result<Meta> register_instance(const pb::Registration& registration, const CallContext& context) {
    Result<Meta> meta = Meta::register_instance(link_, registration, context);
    const std::lock_guard lock(mutex_);
    if (meta && registered_.size() < core::max_caches)
      registered_[registration.instance_id()] = registration;
    return meta;
  }

  /// Finds an instance. A connector registers only once, so this registers it again with a new
  /// leader.
  Result<Meta> find(const std::string& instance_id, const CallContext& context) {
    Result<Meta> meta = Meta::find(link_, instance_id, context);
    if (meta.code() != codes::no_instance) return meta;
    std::unique_lock lock(mutex_);
    const auto known = registered_.find(instance_id);
    if (known == registered_.end()) return meta;
    const pb::Registration registration = known->second;
    lock.unlock();
    return Meta::register_instance(link_, registration, context);
  }

 private:
  const std::shared_ptr<ManagerLink> link_;
  std::mutex mutex_;
  std::map<std::string, pb::Registration> registered_;
};

/// The state of one call, besides its request and its response.
struct Call {
  Service& service;
  const std::string& local_host;
  CallContext context;
  /// Set for the methods that need a registered instance.
  Meta meta{};
  /// Filled by the methods that return locations.
  std::vector<BlockLocation> locations{};
};

template <class Request>
BlockNames block_names_of(const Request& request) {
  return {{request.block_keys().data(), static_cast<std::size_t>(request.block_keys_size())},
          {request.token_ids().data(), static_cast<std::size_t>(request.token_ids_size())}};
}

std::vector<std::string> list_of(const google::protobuf::RepeatedPtrField<std::string>& names) {
  return {names.begin(), names.end()};
}

/// A request may name any number of specs. This keeps each of the instance's at most once, and one
/// other name, since an empty list would mean all specs.
std::vector<std::string> specs_among(const google::protobuf::RepeatedPtrField<std::string>& names,
                                     const Instance& instance) {
  if (names.empty()) return {};
  std::set<std::string_view> unnamed;
  for (const Instance::Spec& spec : instance.specs()) unnamed.insert(spec.name);
  std::vector<std::string> kept{names[0]};
  for (const std::string& name : names) {
    if (unnamed.erase(name) != 0) kept.push_back(name);
  }
  return kept;
}

/// About the most memory that the locations of these blocks take, as objects and as JSON.
std::uint64_t location_bytes(const BlockNames& blocks, const Meta& meta) {
  constexpr std::uint64_t bytes_beside_names = 256;
  const Instance& instance = meta.instance();
  std::uint64_t block_bytes = bytes_beside_names;
  for (const Instance::Spec& spec : instance.specs()) {
    block_bytes += 2 * (spec.name.size() + spec.part.size() + instance.folder().size() +
                        meta.file_root().size() + bytes_beside_names);
  }
  const auto block_tokens =
      static_cast<std::size_t>(std::max(instance.registration().block_tokens(), 1));
  return block_bytes * std::max(blocks.keys.size(), blocks.tokens.size() / block_tokens);
}

/// How a worker joins this node's cluster.
Destination destination_of(const Call& call) {
  const config::Settings::Cluster& cluster = call.service.link().node().settings().cluster;
  if (cluster.etcd) return {.cluster = cluster.name, .etcd = cluster.etcd};
  if (cluster.leader) return {{*cluster.leader}};
  if (!cluster.listen) return {.cluster = cluster.name};
  if (backends::net::port_of(*cluster.listen) == 0) return {};
  if (!backends::net::is_wildcard(*cluster.listen)) return {{*cluster.listen}};
  return {{backends::net::make_address(call.local_host, backends::net::port_of(*cluster.listen))}};
}

Status register_instance(Call& call, const wire::RegisterInstanceRequest& request,
                         wire::RegisterInstanceResponse& response) {
  const Result<Meta> meta = call.service.register_instance(from_wire(request), call.context);
  if (!meta) return meta.status();
  response.set_storage_configs(print_storage_configs(destination_of(call), meta->file_root()));
  return {};
}

Status get_instance_info(Call& call, const wire::GetInstanceInfoRequest& request,
                         wire::GetInstanceInfoResponse& response) {
  if (request.instance_id().empty()) return {codes::invalid_request, "instance_id is empty"};
  const Result<Meta> meta = call.service.find(request.instance_id(), call.context);
  if (!meta) return meta.status();
  response.set_instance_group(meta->instance().registration().instance_group());
  *response.mutable_instance_info() = to_wire(meta->instance().registration());
  return {};
}

Status get_cache_location(Call& call, const wire::GetCacheLocationRequest& request,
                          wire::CommonResponse& /*response*/) {
  auto found =
      call.meta.match(call.context, static_cast<kv_cache_manager::QueryType>(request.query_type()),
                      block_names_of(request), from_wire(request.block_mask()), request.sw_size(),
                      specs_among(request.location_spec_names(), call.meta.instance()));
  call.locations = std::move(*found);
  return found.status();
}

Status get_cache_meta(Call& call, const wire::BlocksRequest& request,
                      wire::GetCacheMetaResponse& response) {
  auto found =
      call.meta.describe(call.context, block_names_of(request), from_wire(request.block_mask()));
  call.locations = std::move(found->locations);
  for (std::string& meta : found->metas) response.add_metas(std::move(meta));
  return found.status();
}

Status start_write_cache(Call& call, const wire::StartWriteCacheRequest& request,
                         wire::StartWriteCacheResponse& response) {
  auto started = call.meta.start_write(call.context, block_names_of(request),
                                       list_of(request.location_spec_group_names()),
                                       request.write_timeout_seconds());
  if (!started) return started.status();
  response.set_write_session_id(started->session);
  *response.mutable_block_mask() = to_wire(started->known);
  call.locations = std::move(started->locations);
  return {};
}

Status finish_write_cache(Call& call, const wire::FinishWriteCacheRequest& request,
                          wire::CommonResponse& /*response*/) {
  if (!request.has_success_blocks()) {
    return {codes::invalid_request, "success_blocks is missing"};
  }
  return call.meta.finish_write(call.context, request.write_session_id(),
                                from_wire(request.success_blocks()));
}

Status remove_cache(Call& call, const wire::BlocksRequest& request,
                    wire::CommonResponse& /*response*/) {
  return call.meta.remove(call.context, block_names_of(request), from_wire(request.block_mask()));
}

Status trim_cache(Call& call, const wire::TrimCacheRequest& request,
                  wire::CommonResponse& /*response*/) {
  switch (request.strategy()) {
    case wire::TS_REMOVE_ALL_CACHE:
      return call.meta.remove_all(call.context);
    case wire::TS_REMOVE_ALL_META:
    case wire::TS_TIMESTAMP:
      return {codes::unsupported, "as in Tair, only TS_REMOVE_ALL_CACHE trims"};
    default:
      return {codes::invalid_request, "strategy is missing or unknown"};
  }
}

wire::ErrorCode error_code_of(const Status& status) {
  using namespace kv_cache_manager;
  if (status.code() == Code::unreachable) return wire::SERVER_NOT_LEADER;
  switch (meta_code(status)) {
    case ER_OK:
      return wire::OK;
    case ER_SERVICE_UNSUPPORTED:
      return wire::UNSUPPORTED;
    case ER_SERVICE_INVALID_ARGUMENT:
      return wire::INVALID_ARGUMENT;
    case ER_SERVICE_DUPLICATE_ENTITY:
      return wire::DUPLICATE_ENTITY;
    case ER_SERVICE_INSTANCE_NOT_EXIST:
      return wire::INSTANCE_NOT_EXIST;
    case ER_SERVICE_NOT_LEADER:
      return wire::SERVER_NOT_LEADER;
    default:
      return wire::INTERNAL_ERROR;
  }
}

/// Methods of the last two kinds need a registered instance.
enum class Kind : std::uint8_t { registers, changes, locates };
using Route = std::function<app::http::Response(Service&, const app::http::Request&)>;

template <class In, class Out>
Route route(Status (*method)(Call&, const In&, Out&), Kind kind) {
  return [method, kind](Service& service, const app::http::Request& http) {
    In request;
    if (!from_json(http.body, request)) return app::http::Response{400, "{}"};
    Call call{service, http.local_host,
              service.link().make_context(request.trace_id(), call_timeout)};
    Status status;
    if (kind != Kind::registers) {
      Result<Meta> meta = service.find(request.instance_id(), call.context);
      status = meta.status();
      call.meta = std::move(*meta);
    }
    if constexpr (requires { request.block_keys(); }) {
      if (status && kind == Kind::locates) {
        if (!http.reserve_for_answer(location_bytes(block_names_of(request), call.meta))) {
          return app::http::refusal(503, "other large answers are under way");
        }
        // The wait for memory does not count against the call's own time.
        call.context = service.link().make_context(request.trace_id(), call_timeout);
      }
    }
    Out response;
    if (status) status = method(call, request, response);
    wire::Header& header = *response.mutable_header();
    header.mutable_status()->set_code(error_code_of(status));
    header.mutable_status()->set_message(status.message());
    header.set_request_id(std::to_string(service.link().node().gate().fresh_id()));
    if (kind != Kind::locates) return app::http::Response{200, to_json(response)};
    return app::http::Response{200, with_locations(to_json(response), call.locations)};
  };
}

app::http::Handler make_http_api(std::shared_ptr<ManagerLink> link) {
  std::map<std::string, Route> routes{
      {"/api/registerInstance", route(register_instance, Kind::registers)},
      {"/api/getInstanceInfo", route(get_instance_info, Kind::registers)},
      {"/api/getCacheLocation", route(get_cache_location, Kind::locates)},
      {"/api/getCacheMeta", route(get_cache_meta, Kind::locates)},
      {"/api/startWriteCache", route(start_write_cache, Kind::locates)},
      {"/api/finishWriteCache", route(finish_write_cache, Kind::changes)},
      {"/api/removeCache", route(remove_cache, Kind::changes)},
      {"/api/trimCache", route(trim_cache, Kind::changes)},
  };
  return [service = std::make_shared<Service>(std::move(link)),
          routes = std::move(routes)](const app::http::Request& request) {
    const auto found = routes.find(request.path);
    if (found == routes.end()) return app::http::refusal(404, "there is no such method");
    if (request.method != "POST") return app::http::refusal(405, "it takes POST");
    return found->second(*service, request);
  };
}

}  // namespace

app::FrontEnd start_front_end(const config::Settings& settings,
                              const std::optional<app::FileStorage>& files) {
  std::shared_ptr<const FileFolder> folder;
  if (files) folder = app::accepted(FileFolder::open(files->folder, files->size_bytes));
  const std::shared_ptr<ManagerLink> link = app::accepted(ManagerLink::start(settings, folder));
  app::FrontEnd front_end{.node = {link, &link->node()}, .api = make_http_api(link)};
  if (folder) front_end.files = {folder->root(), folder->size_bytes()};
  return front_end;
}

}  // namespace kvactor::tair
