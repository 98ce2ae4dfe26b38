#include "kv_cache_manager/client/include/transfer_client.h"

#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "runtime/config/text.hpp"
#include "tair/client/connect.hpp"
#include "tair/client/create.hpp"
#include "tair/client/process_wide.hpp"
#include "tair/client/transfers.hpp"
#include "tair/errors/log.hpp"

namespace kvactor::tair {
namespace {

using namespace kv_cache_manager;
using core::Direction;

Status check_span(const RegistSpan* span) {
  if (span == nullptr || span->size == 0) return {};
  if (span->base != nullptr && span->size <= UINT64_MAX - span->base_as_uint64()) return {};
  return core::refuse(Code::invalid_address, "regist_span is no memory: {} bytes at {}", span->size,
                      span->base);
}

Result<std::uint64_t> own_spec_bytes(const ClientConfig& config, const std::string& name) {
  const auto& specs = config.registration.specs();
  const auto own = std::ranges::find(specs, name, [](const auto& spec) { return spec.name(); });
  if (own == specs.end() || name.empty()) {
    return core::refuse(Code::invalid_config,
                        "self_location_spec_name is {}, which config.location_spec_infos lacks",
                        config::excerpt(name));
  }
  const auto size_bytes = static_cast<std::uint64_t>(own->size_bytes());
  return {core::check_limit("bytes in a location spec", size_bytes, core::max_part_bytes),
          size_bytes};
}

/// One node without a pool or a cluster moves the files of all clients.
Result<std::shared_ptr<Storage>> open_files() {
  return process_wide<Storage>("files", []() -> Result<std::shared_ptr<Storage>> {
    config::Settings settings;
    settings.memory.size_bytes = 0;
    settings.copy.lanes = config::default_lanes();
    auto node = detail::Node::start(settings);
    if (!node) return node.status();
    return make_file_storage(std::make_shared<ManagerLink>(std::move(*node)));
  });
}

Result<std::shared_ptr<Storage>> open_cache(const Destination& destination,
                                            const ClientConfig& config) {
  const Result<std::shared_ptr<ManagerLink>> link = connect(destination, config.connection_timeout);
  if (!link) return link.status();
  // If the scheduler has registered the instance already, its cache is opened now, so that a
  // failure shows at creation.
  pb::Request request;
  request.mutable_describe()->set_instance_id(config.registration.instance_id());
  const auto described =
      (*link)->ask(request, (*link)->make_context({}, config.connection_timeout));
  if (const auto instance = Instance::from(described->registration())) {
    if (const auto blocks = (*link)->open(*instance); !blocks) return blocks.status();
  }
  return make_cache_storage(*link);
}

class Worker final : public TransferClient {
 public:
  ClientErrorCode Init(const std::string& client_config, const InitParams& init_params) override {
    return init_code("TransferClient",
                     without_exceptions([&] { return start(client_config, init_params); }),
                     ER_TRANSFERCLIENT_INIT_ERROR);
  }

  ClientErrorCode LoadKvCaches(const UriStrVec& uri_str_vec,
                               const BlockBuffers& block_buffers) override {
    const Status status = without_exceptions(
        [&] { return transfers_->run(Direction::load, uri_str_vec, block_buffers); });
    log_failure("LoadKvCaches", status);
    return transfer_code(status, Direction::load);
  }

  std::pair<ClientErrorCode, UriStrVec> SaveKvCaches(const UriStrVec& uri_str_vec,
                                                     const BlockBuffers& block_buffers) override {
    Result<UriStrVec> saved = without_exceptions([&]() -> Result<UriStrVec> {
      if (Status status = transfers_->run(Direction::save, uri_str_vec, block_buffers); !status) {
        return status;
      }
      return uri_str_vec;
    });
    log_failure("SaveKvCaches", saved);
    return {transfer_code(saved, Direction::save), std::move(*saved)};
  }

 private:
  Status start(const std::string& json, const InitParams& init_params) {
    if (!(init_params.role_type & RoleType::WORKER)) {
      return core::refuse(Code::invalid_argument, "the role is {}, and not worker or hybrid",
                          RoleTypeToString(init_params.role_type));
    }
    const Result<ClientConfig> config = ClientConfig::parse(json);
    if (!config) return config.status();
    const std::optional<SdkConfig>& sdk = config->sdk;
    if (!sdk) return config::invalid("config.sdk_config is missing: {} will do");
    const Result<std::uint64_t> block_bytes =
        own_spec_bytes(*config, init_params.self_location_spec_name);
    if (!block_bytes) return block_bytes.status();
    if (Status status = check_span(init_params.regist_span); !status) return status;
    const auto listed = parse_storage_configs(init_params.storage_configs);
    if (!listed) return listed.status();

    Transfers::Storages storages;
    for (const auto& [name, destination] : *listed) {
      if (storages.contains(name)) {
        return config::invalid(fmt::format("storage_configs has {} twice", config::excerpt(name)));
      }
      auto storage = destination ? open_cache(*destination, *config) : open_files();
      if (!storage) return storage.status();
      storages.emplace(name, std::move(*storage));
    }
    transfers_ = std::make_unique<Transfers>(std::move(storages), *block_bytes, *sdk);
    return {};
  }

  std::unique_ptr<Transfers> transfers_;
};

}  // namespace
}  // namespace kvactor::tair

std::unique_ptr<kv_cache_manager::TransferClient> kv_cache_manager::TransferClient::Create(
    const std::string& client_config, const InitParams& init_params) {
  return kvactor::tair::create<kvactor::tair::Worker>(client_config, init_params);
}
