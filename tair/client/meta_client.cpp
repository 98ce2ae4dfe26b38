#include "kv_cache_manager/client/include/meta_client.h"

#include "core/model/refusal.hpp"
#include "runtime/config/text.hpp"
#include "tair/client/connect.hpp"
#include "tair/client/create.hpp"
#include "tair/errors/log.hpp"
#include "tair/meta/meta.hpp"

namespace kvactor::tair {
namespace {

using namespace kv_cache_manager;
using Int64s = std::vector<std::int64_t>;
using Strings = std::vector<std::string>;

Locations specs_of(std::vector<BlockLocation>& all) {
  Locations locations;
  locations.reserve(all.size());
  for (BlockLocation& location : all) locations.push_back(std::move(location.specs));
  return locations;
}

Status check_for_meta(const ClientConfig& config) {
  if (config.destination.addresses.empty()) {
    return config::invalid(R"(config.address is missing or empty: give ["embedded"], or a node's)");
  }
  if (config.registration.deployment().tp_size() < 1) {
    return config::invalid("config.model_deployment.tp_size must be at least 1");
  }
  return Instance::from(config.registration).status();
}

class Scheduler final : public MetaClient {
 public:
  ClientErrorCode Init(const std::string& config, const InitParams& init_params) override {
    return init_code("MetaClient", without_exceptions([&] { return start(config, init_params); }),
                     ER_METACLIENT_INIT_ERROR);
  }

  std::pair<ClientErrorCode, Locations> MatchLocation(const std::string& trace_id,
                                                      QueryType query_type, const Int64s& keys,
                                                      const Int64s& tokens,
                                                      const BlockMask& block_mask,
                                                      std::int32_t sw_size,
                                                      const Strings& location_spec_names) override {
    return call<Locations>("MatchLocation", trace_id,
                           [&](const CallContext& context) -> Result<Locations> {
                             auto found = meta_.match(context, query_type, {keys, tokens},
                                                      block_mask, sw_size, location_spec_names);
                             return {found.status(), specs_of(*found)};
                           });
  }

  std::pair<ClientErrorCode, WriteLocation> StartWrite(
      const std::string& trace_id, const Int64s& keys, const Int64s& tokens,
      const Strings& location_spec_group_names, std::int64_t write_timeout_seconds) override {
    return call<WriteLocation>(
        "StartWrite", trace_id, [&](const CallContext& context) -> Result<WriteLocation> {
          auto started = meta_.start_write(context, {keys, tokens}, location_spec_group_names,
                                           write_timeout_seconds);
          return {started.status(),
                  {std::move(started->session), std::move(started->known),
                   specs_of(started->locations)}};
        });
  }

  ClientErrorCode FinishWrite(const std::string& trace_id, const std::string& write_session_id,
                              const BlockMask& success_block,
                              const Locations& /*locations*/) override {
    const auto finish = [&](const CallContext& context) {
      return meta_.finish_write(context, write_session_id, success_block);
    };
    return call<std::monostate>("FinishWrite", trace_id, finish).first;
  }

  std::pair<ClientErrorCode, Metas> MatchMeta(const std::string& trace_id, const Int64s& keys,
                                              const Int64s& tokens, const BlockMask& block_mask,
                                              std::int32_t /*detail_level*/) override {
    return call<Metas>("MatchMeta", trace_id, [&](const CallContext& context) -> Result<Metas> {
      auto described = meta_.describe(context, {keys, tokens}, block_mask);
      return {described.status(), {specs_of(described->locations), std::move(described->metas)}};
    });
  }

  ClientErrorCode RemoveCache(const std::string& trace_id, const Int64s& keys, const Int64s& tokens,
                              const BlockMask& block_mask) override {
    const auto remove = [&](const CallContext& context) {
      return meta_.remove(context, {keys, tokens}, block_mask);
    };
    return call<std::monostate>("RemoveCache", trace_id, remove).first;
  }

  [[nodiscard]] const std::string& GetStorageConfig() const override { return storage_configs_; }

 private:
  /// The link is released when its last client is destroyed.
  void Shutdown() override {}

  Status start(const std::string& json, const InitParams& init_params) {
    if (!(init_params.role_type & RoleType::SCHEDULER)) {
      return core::refuse(Code::invalid_argument, "the role is {}, and not scheduler or hybrid",
                          RoleTypeToString(init_params.role_type));
    }
    const Result<ClientConfig> config = ClientConfig::parse(json);
    if (!config) return config.status();
    if (Status status = check_for_meta(*config); !status) return status;
    Result<std::shared_ptr<ManagerLink>> link =
        connect(config->destination, config->connection_timeout);
    if (!link) return link.status();
    link_ = std::move(*link);
    timeout_ = config->call_timeout;
    Result<Meta> meta =
        Meta::register_instance(link_, config->registration,
                                link_->make_context({}, config->connection_timeout + timeout_));
    if (!meta) return meta.status();
    meta_ = std::move(*meta);
    storage_configs_ = print_storage_configs(config->destination, meta_.file_root());
    return {};
  }

  template <class T, class Work>
  std::pair<ClientErrorCode, T> call(std::string_view name, const std::string& trace_id,
                                     Work work) const {
    Result<T> result = without_exceptions([&]() -> Result<T> {
      if (Status status = link_->check_process(); !status) return status;
      Result<T> done = work(link_->make_context(trace_id, timeout_));
      if (done) return done;
      return core::refuse(done.code(), "{} (trace id {})", done.message(),
                          config::excerpt(trace_id));
    });
    log_failure(name, result);
    return {meta_code(result), std::move(*result)};
  }

  std::shared_ptr<ManagerLink> link_;
  Meta meta_;
  Duration timeout_{};
  std::string storage_configs_;
};

}  // namespace
}  // namespace kvactor::tair

std::unique_ptr<kv_cache_manager::MetaClient> kv_cache_manager::MetaClient::Create(
    const std::string& config, const InitParams& init_params) {
  return kvactor::tair::create<kvactor::tair::Scheduler>(config, init_params);
}
