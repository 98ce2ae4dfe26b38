// How an engine on a GPU uses kvactor: the cached prefix is loaded into paged memory layer by
// layer, and each layer is computed as soon as it is there, while the later ones are still being
// copied.

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <span>
#include <string_view>
#include <vector>

#include <cuda_runtime.h>
#include <kvactor/kvactor.hpp>

namespace {

using namespace kvactor::literals;
using namespace std::chrono_literals;

constexpr int exit_no_gpu = 77;

constexpr std::uint32_t layers = 16;
constexpr std::uint32_t block_tokens = 16;
constexpr std::uint32_t channels = 256;
constexpr std::uint32_t page_count = 128;
constexpr std::uint32_t max_tokens = page_count * block_tokens;

/// The toy model keeps one of these for each token, layer and channel.
using Value = std::uint64_t;
constexpr std::size_t page_bytes = block_tokens * channels * sizeof(Value);
constexpr std::size_t layer_values = max_tokens * channels;
constexpr std::size_t memory_bytes = layers * layer_values * sizeof(Value);

using Tokens = std::vector<std::int32_t>;

/// As in a real model, a token's value depends on all the tokens before it.
__host__ __device__ Value attend(Value previous, std::int32_t token, std::uint32_t layer,
                                 std::uint32_t channel) {
  return previous * 31 + static_cast<Value>(token) + layer * channels + channel;
}

/// Where a token's value is in its layer.
__host__ __device__ std::size_t slot(const std::uint32_t* block_table, std::size_t token,
                                     std::uint32_t channel) {
  return (block_table[token / block_tokens] * block_tokens + token % block_tokens) * channels +
         channel;
}

/// A thread for each channel. It reads the prefix, so it goes wrong if it runs ahead of the load.
__global__ void compute_layer(Value* values, const std::uint32_t* block_table,
                              const std::int32_t* prompt, std::size_t first_token,
                              std::size_t end_token, std::uint32_t layer) {
  const std::uint32_t channel = threadIdx.x;
  Value value = first_token == 0 ? 0 : values[slot(block_table, first_token - 1, channel)];
  for (std::size_t token = first_token; token < end_token; ++token) {
    value = attend(value, prompt[token], layer, channel);
    values[slot(block_table, token, channel)] = value;
  }
}

void expect(bool holds, std::string_view problem) {
  if (holds) return;
  std::cerr << "gpu_overlap: " << problem << '\n';
  std::exit(EXIT_FAILURE);
}

void check(cudaError_t error) {
  expect(error == cudaSuccess, cudaGetErrorString(error));
}

class Engine {
 public:
  explicit Engine(kvactor::Cache cache) : cache_(std::move(cache)) {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cudaMalloc(&memory_, memory_bytes));
    check(cudaMalloc(&gpu_block_table_, page_count * sizeof(std::uint32_t)));
    check(cudaMalloc(&gpu_prompt_, max_tokens * sizeof(std::int32_t)));

    std::vector<kvactor::Region> regions(layers);
    for (std::uint32_t layer = 0; layer < layers; ++layer) {
      regions[layer] = {.base = memory_ + layer * layer_values,
                        .stride_bytes = page_bytes,
                        .size_bytes = page_bytes,
                        .device = kvactor::Device::gpu(0)};
    }
    layout_ = kvactor::PagedLayout(std::move(regions), page_count);
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  ~Engine() {
    cudaFree(gpu_prompt_);
    cudaFree(gpu_block_table_);
    cudaFree(memory_);
    cudaStreamDestroy(stream_);
  }

  /// Returns how many of the prompt's tokens came from the cache, given that `matched` of its
  /// blocks were there a moment ago.
  std::size_t prefill(const Tokens& prompt, std::span<const kvactor::Key> keys,
                      std::size_t matched) {
    admit(prompt);
    const std::size_t loaded = load_and_compute(keys.first(matched));

    // The kernels may still be running. The save waits for them, and the host need not.
    kvactor::Options options;
    options.skip = kvactor::Mask::first(loaded);
    options.after = stream_;
    const auto saved = cache_.save(keys, pages(keys.size()), options).wait();
    require_released(saved);
    if (!saved) std::cerr << "not saved: " << saved.message() << '\n';
    return loaded * block_tokens;
  }

  /// Whether the pages hold what computing the whole prompt on the host gives.
  bool holds(const Tokens& prompt) const {
    std::vector<Value> values(layers * layer_values);
    check(cudaMemcpyAsync(values.data(), memory_, memory_bytes, cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
    for (std::uint32_t layer = 0; layer < layers; ++layer) {
      for (std::uint32_t channel = 0; channel < channels; ++channel) {
        Value expected = 0;
        for (std::size_t token = 0; token < prompt.size(); ++token) {
          expected = attend(expected, prompt[token], layer, channel);
          const std::size_t at = layer * layer_values + slot(block_table_.data(), token, channel);
          if (values[at] != expected) return false;
        }
      }
    }
    return true;
  }

 private:
  /// Returns the blocks that were loaded, with the kernels for all the others queued.
  std::size_t load_and_compute(std::span<const kvactor::Key> prefix) {
    std::size_t loaded = 0;
    if (!prefix.empty()) {
      // The load waits for the work on the stream that still uses these pages.
      const kvactor::Load load = cache_.load(prefix, pages(prefix.size()), {.after = stream_});
      // The stream in turn waits for each layer. The host waits only until its copies are queued.
      std::uint32_t layer = 0;
      for (; layer < layers && load.wait_layer(layer, stream_); ++layer) {
        compute(layer, prefix.size());
      }
      // Only the final status says that the work so far is good: publish nothing before it.
      const auto result = load.wait();
      require_released(result);
      loaded = result->blocks;
      if (layer == layers && loaded == prefix.size()) return loaded;
    }
    for (std::uint32_t layer = 0; layer < layers; ++layer) compute(layer, loaded);
    return loaded;
  }

  void compute(std::uint32_t layer, std::size_t first_block) {
    compute_layer<<<1, channels, 0, stream_>>>(memory_ + layer * layer_values, gpu_block_table_,
                                               gpu_prompt_, first_block * block_tokens,
                                               prompt_tokens_, layer);
    check(cudaGetLastError());
  }

  /// Hands out pages in a scattered order, as a busy engine's allocator does, and wipes them.
  void admit(const Tokens& prompt) {
    expect(prompt.size() <= max_tokens, "the prompt is too long");
    prompt_tokens_ = prompt.size();
    block_table_.resize((prompt.size() + block_tokens - 1) / block_tokens);
    for (std::uint32_t& page : block_table_) page = next_page_ = (next_page_ + 23) % page_count;
    upload(gpu_block_table_, block_table_);
    upload(gpu_prompt_, prompt);
    check(cudaMemsetAsync(memory_, 0xEE, memory_bytes, stream_));
  }

  template <class T>
  void upload(T* to, const std::vector<T>& from) {
    check(
        cudaMemcpyAsync(to, from.data(), from.size() * sizeof(T), cudaMemcpyHostToDevice, stream_));
  }

  /// After any other failure, the pages are the engine's again.
  static void require_released(const kvactor::Status& status) {
    expect(status.code() != kvactor::Code::buffers_not_released, status.message());
  }

  [[nodiscard]] kvactor::Buffers pages(std::size_t blocks) const {
    return layout_.select(std::span(block_table_).first(blocks));
  }

  kvactor::Cache cache_;
  kvactor::PagedLayout layout_;
  cudaStream_t stream_ = nullptr;
  Value* memory_ = nullptr;
  std::uint32_t* gpu_block_table_ = nullptr;
  std::int32_t* gpu_prompt_ = nullptr;
  std::vector<std::uint32_t> block_table_;
  std::size_t prompt_tokens_ = 0;
  std::uint32_t next_page_ = 0;
};

/// The first `tokens` tokens of one long conversation.
Tokens conversation(std::size_t tokens) {
  Tokens prompt(tokens);
  std::iota(prompt.begin(), prompt.end(), 1000);
  return prompt;
}

}  // namespace

int main() {
  int gpus = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&gpus); error != cudaSuccess || gpus == 0) {
    std::cerr << "gpu_overlap: skipped, since no GPU can be used: "
              << cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error) << '\n';
    return exit_no_gpu;
  }

  // A server would keep the short default timeouts. These leave room for a slow machine.
  const auto runtime = kvactor::Runtime::start(
      {.memory = {.size = 128_MiB}, .timeouts = {.match = 60s, .load = 60s, .save = 60s}});
  expect(runtime.ok(), runtime.message());
  const kvactor::Status prepared = runtime->prepare_gpu(0);
  expect(prepared.ok(), prepared.message());
  const auto cache = runtime->open({.model = "toy",
                                    .dtype = "u64",
                                    .block_tokens = block_tokens,
                                    .parts = {{"tp0", layers * page_bytes, layers}}});
  expect(cache.ok(), cache.message());
  Engine engine(*cache);

  const auto serve = [&](std::string_view story, const Tokens& prompt, std::size_t expected_tokens,
                         std::span<const kvactor::Key> lost = {}) {
    const std::vector<kvactor::Key> keys = cache->keys(prompt);
    const std::size_t matched = cache->match(keys).wait()->blocks;
    // A match pins nothing, so its blocks can be gone by the time of the load.
    if (!lost.empty()) expect(cache->remove(lost).wait().ok(), "the block was not removed");
    const std::size_t cached = engine.prefill(prompt, keys, matched);
    std::cout << story << ": " << cached << " of " << prompt.size() << " tokens were cached\n";
    expect(engine.holds(prompt), "the pages hold wrong values");
    expect(cached == expected_tokens, "the cached prefix has the wrong length");
  };

  serve("a first turn", conversation(1000), 0);
  serve("the next turn", conversation(1500), 992);
  const kvactor::Key lost = cache->keys(conversation(41 * block_tokens)).back();
  serve("a turn whose load fails", conversation(1700), 40 * block_tokens, {&lost, 1});
  serve("the turn after that", conversation(1900), 1696);
}
