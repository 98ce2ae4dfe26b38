// An engine's use of Tair KVCache Manager's client, in C++17 and with Tair's headers only: a
// scheduler finds and reserves blocks, and a worker for each rank moves its share of them.
//
//     example_tair_engine [HOST:PORT]     # a `kvactor serve --listen` node; by default, embedded

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "kv_cache_manager/client/include/meta_client.h"
#include "kv_cache_manager/client/include/transfer_client.h"

using namespace kv_cache_manager;

namespace {

constexpr size_t block_tokens = 16;
constexpr size_t layers = 4;
constexpr size_t layer_bytes = 16384;
constexpr size_t pages = 8;

std::string config_for(const std::string& address) {
  return R"({"instance_group": "default", "instance_id": "example", "block_size": 16,
             "location_spec_infos": {"tp0": 65536, "tp1": 65536},
             "model_deployment": {"model_name": "toy", "dtype": "bf16", "tp_size": 2},
             "meta_channel_config": {"call_timeout": 2000}, "sdk_config": {},
             "address": [")" +
         address + "\"]}";
}

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(EXIT_FAILURE);
}

/// One rank: its KV memory, an array for each layer, and its client.
class Rank {
 public:
  Rank(size_t index, const std::string& config, const std::string& storage_configs)
      : index_(index),
        client_(TransferClient::Create(
            config, {RoleType::WORKER, nullptr, "tp" + std::to_string(index), storage_configs})) {
    require(client_ != nullptr, "creating a worker");
  }

  /// Loads the blocks that matched, and computes the others.
  void prefill(const Locations& matched, size_t blocks) {
    memory_.assign(layers * pages * layer_bytes, 0);
    for (size_t block = matched.size(); block < blocks; ++block) {
      for (const Iov& iov : buffer_of(block).iovs) {
        std::fill_n(static_cast<char*>(iov.base), iov.size, value_of(block));
      }
    }
    if (matched.empty()) return;
    require(client_->LoadKvCaches(uris_of(matched), buffers_of(0, matched.size())) == ER_OK,
            "loading");
    for (size_t block = 0; block < matched.size(); ++block) {
      for (const Iov& iov : buffer_of(block).iovs) {
        require(std::string(static_cast<char*>(iov.base), iov.size) ==
                    std::string(iov.size, value_of(block)),
                "checking the loaded bytes");
      }
    }
  }

  bool save(const Locations& granted, size_t first_block) {
    const BlockBuffers buffers = buffers_of(first_block, granted.size());
    return granted.empty() || client_->SaveKvCaches(uris_of(granted), buffers).first == ER_OK;
  }

 private:
  [[nodiscard]] char value_of(size_t block) const {
    return static_cast<char>(1 + block + 16 * index_);
  }

  /// Specs are listed by name.
  [[nodiscard]] UriStrVec uris_of(const Locations& locations) const {
    UriStrVec uris;
    for (const Location& location : locations) uris.push_back(location[index_].uri);
    return uris;
  }

  BlockBuffer buffer_of(size_t page) {
    BlockBuffer buffer;
    for (size_t layer = 0; layer < layers; ++layer) {
      char* base = &memory_[(layer * pages + page) * layer_bytes];
      buffer.iovs.push_back({MemoryType::CPU, base, layer_bytes, false});
    }
    return buffer;
  }

  BlockBuffers buffers_of(size_t first_page, size_t count) {
    BlockBuffers buffers;
    while (buffers.size() < count) buffers.push_back(buffer_of(first_page + buffers.size()));
    return buffers;
  }

  size_t index_;
  std::unique_ptr<TransferClient> client_;
  std::vector<char> memory_;
};

/// Returns how many blocks were not computed.
size_t serve(MetaClient& scheduler, std::vector<Rank>& ranks, size_t blocks) {
  std::vector<int64_t> tokens(blocks * block_tokens);
  std::iota(tokens.begin(), tokens.end(), 1000);

  const auto [found, matched] =
      scheduler.MatchLocation("request", QueryType::QT_PREFIX_MATCH, {}, tokens, {}, 0, {});
  require(found == ER_OK, "matching");
  for (Rank& rank : ranks) rank.prefill(matched, blocks);

  const auto [started, write] = scheduler.StartWrite("request", {}, tokens, {}, 30);
  require(started == ER_OK, "starting a write");
  const auto* known = std::get_if<BlockMaskOffset>(&write.block_mask);
  bool is_saved = known != nullptr;
  for (Rank& rank : ranks) is_saved = is_saved && rank.save(write.locations, *known);
  const BlockMask written = is_saved ? write.locations.size() : 0;
  require(scheduler.FinishWrite("request", write.write_session_id, written, {}) == ER_OK,
          "finishing the write");

  std::printf("a prompt of %zu blocks: %zu loaded, %zu saved\n", blocks, matched.size(),
              std::get<BlockMaskOffset>(written));
  return matched.size();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string config = config_for(argc > 1 ? argv[1] : "embedded");
  const auto scheduler = MetaClient::Create(config, {RoleType::SCHEDULER, nullptr, "", ""});
  require(scheduler != nullptr, "creating the scheduler");
  std::vector<Rank> ranks;
  while (ranks.size() < 2) ranks.emplace_back(ranks.size(), config, scheduler->GetStorageConfig());

  serve(*scheduler, ranks, 5);
  require(serve(*scheduler, ranks, pages) >= 5, "reusing the first prompt");
}
