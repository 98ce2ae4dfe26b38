#include "kv_cache_manager/client/include/rtp_llm_client.h"

#include "kv_cache_manager/client/include/manager_client.h"
#include "tair/client/create.hpp"

namespace kvactor::tair {
namespace {

using namespace kv_cache_manager;

class KeysOnly final : public RTPLLMClient {
 public:
  ClientErrorCode Init(const std::string& config, InitParams& init_params) {
    manager_ = ManagerClient::Create(config, init_params);
    return manager_ ? ER_OK : ER_MANAGERCLIENT_INIT_ERROR;
  }

  std::pair<ClientErrorCode, Locations> Match(const std::string& trace_id, QueryType query_type,
                                              const std::vector<std::int64_t>& keys,
                                              const BlockMask& block_mask,
                                              const ForwardContext& forward_context) override {
    return manager_->MatchLocation(trace_id, query_type, keys, {}, block_mask,
                                   forward_context.sw_size, {});
  }

  std::pair<ClientErrorCode, WriteLocation> GetWriteLocation(
      const std::string& trace_id, const std::vector<std::int64_t>& keys,
      const std::vector<std::string>& location_spec_group_names, std::int64_t write_timeout_seconds,
      const ForwardContext& /*forward_context*/) override {
    return manager_->StartWrite(trace_id, keys, {}, location_spec_group_names,
                                write_timeout_seconds);
  }

  ClientErrorCode FinishWrite(const std::string& trace_id, const std::string& write_session_id,
                              const BlockMask& success_block, const Locations& locations) override {
    return manager_->FinishWrite(trace_id, write_session_id, success_block, locations);
  }

  ClientErrorCode LoadKvCaches(const UriStrVec& uri_str_vec,
                               const BlockBuffers& block_buffers) override {
    return manager_->LoadKvCaches(uri_str_vec, block_buffers);
  }

  std::pair<ClientErrorCode, UriStrVec> SaveKvCaches(const UriStrVec& uri_str_vec,
                                                     const BlockBuffers& block_buffers) override {
    return manager_->SaveKvCaches(uri_str_vec, block_buffers);
  }

 private:
  /// The destructor releases the manager client.
  void Shutdown() override {}

  std::unique_ptr<ManagerClient> manager_;
};

}  // namespace
}  // namespace kvactor::tair

std::unique_ptr<kv_cache_manager::RTPLLMClient> kv_cache_manager::RTPLLMClient::Create(
    const std::string& config, InitParams& init_params) {
  return kvactor::tair::create<kvactor::tair::KeysOnly>(config, init_params);
}
