#include "kv_cache_manager/client/include/manager_client.h"

#include "kv_cache_manager/client/include/meta_client.h"
#include "kv_cache_manager/client/include/transfer_client.h"
#include "tair/client/create.hpp"

namespace kvactor::tair {
namespace {

using namespace kv_cache_manager;
using Int64s = std::vector<std::int64_t>;
using Strings = std::vector<std::string>;

class BothHalves final : public ManagerClient {
 public:
  ClientErrorCode Init(const std::string& config, InitParams& init_params) override {
    const RoleType role = init_params.role_type;
    if (role == RoleType::UNKNOWN || role > RoleType::HYBRID) {
      return init_code("ManagerClient", {Code::invalid_argument, "the role is unknown"},
                       ER_INVALID_ROLETYPE);
    }
    if (role & RoleType::SCHEDULER) {
      meta_ = MetaClient::Create(config, init_params);
      if (!meta_) return ER_METACLIENT_INIT_ERROR;
    }
    if (role & RoleType::WORKER) {
      if (meta_) init_params.storage_configs = meta_->GetStorageConfig();
      transfer_ = TransferClient::Create(config, init_params);
      if (!transfer_) return ER_TRANSFERCLIENT_INIT_ERROR;
    }
    return ER_OK;
  }

  std::pair<ClientErrorCode, Locations> MatchLocation(const std::string& trace_id,
                                                      QueryType query_type, const Int64s& keys,
                                                      const Int64s& tokens,
                                                      const BlockMask& block_mask,
                                                      std::int32_t sw_size,
                                                      const Strings& location_spec_names) override {
    if (!meta_) return {ER_CLIENT_NOT_EXISTS, {}};
    return meta_->MatchLocation(trace_id, query_type, keys, tokens, block_mask, sw_size,
                                location_spec_names);
  }

  std::pair<ClientErrorCode, WriteLocation> StartWrite(
      const std::string& trace_id, const Int64s& keys, const Int64s& tokens,
      const Strings& location_spec_group_names, std::int64_t write_timeout_seconds) override {
    if (!meta_) return {ER_CLIENT_NOT_EXISTS, {}};
    return meta_->StartWrite(trace_id, keys, tokens, location_spec_group_names,
                             write_timeout_seconds);
  }

  ClientErrorCode FinishWrite(const std::string& trace_id, const std::string& write_session_id,
                              const BlockMask& success_block, const Locations& locations) override {
    if (!meta_) return ER_CLIENT_NOT_EXISTS;
    return meta_->FinishWrite(trace_id, write_session_id, success_block, locations);
  }

  std::pair<ClientErrorCode, Metas> MatchMeta(const std::string& trace_id, const Int64s& keys,
                                              const Int64s& tokens, const BlockMask& block_mask,
                                              std::int32_t detail_level) override {
    if (!meta_) return {ER_CLIENT_NOT_EXISTS, {}};
    return meta_->MatchMeta(trace_id, keys, tokens, block_mask, detail_level);
  }

  ClientErrorCode RemoveCache(const std::string& trace_id, const Int64s& keys, const Int64s& tokens,
                              const BlockMask& block_mask) override {
    if (!meta_) return ER_CLIENT_NOT_EXISTS;
    return meta_->RemoveCache(trace_id, keys, tokens, block_mask);
  }

  ClientErrorCode LoadKvCaches(const UriStrVec& uri_str_vec,
                               const BlockBuffers& block_buffers) override {
    if (!transfer_) return ER_CLIENT_NOT_EXISTS;
    return transfer_->LoadKvCaches(uri_str_vec, block_buffers);
  }

  std::pair<ClientErrorCode, UriStrVec> SaveKvCaches(const UriStrVec& uri_str_vec,
                                                     const BlockBuffers& block_buffers) override {
    if (!transfer_) return {ER_CLIENT_NOT_EXISTS, {}};
    return transfer_->SaveKvCaches(uri_str_vec, block_buffers);
  }

 private:
  /// The destructor releases the meta client and the transfer client.
  void Shutdown() override {}

  std::unique_ptr<MetaClient> meta_;
  std::unique_ptr<TransferClient> transfer_;
};

}  // namespace
}  // namespace kvactor::tair

std::unique_ptr<kv_cache_manager::ManagerClient> kv_cache_manager::ManagerClient::Create(
    const std::string& config, InitParams& init_params) {
  return kvactor::tair::create<kvactor::tair::BothHalves>(config, init_params);
}
