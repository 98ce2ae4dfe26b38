#include "cuda/gpus.hpp"

#include <array>
#include <map>

#include "core/model/refusal.hpp"
#include "cuda/address_check.hpp"
#include "cuda/copy_stream.hpp"
#include "cuda/direct_reader.hpp"
#include "cuda/event.hpp"

namespace kvactor::cuda {
namespace {

class CudaGpus final : public core::Gpus {
 public:
  CudaGpus(std::shared_ptr<core::PoolMemory> pool, core::Pinning pinning,
           std::shared_ptr<core::Numa> numa)
      : pools_(std::make_shared<HostPools>(driver_, std::move(pool), pinning)),
        numa_(std::move(numa)) {}

  Status use(std::int16_t gpu) override {
    if (Status status = driver_->start(); !status) return status;
    if (gpu < 0 || gpu >= driver_->gpu_count()) {
      return core::refuse(Code::invalid_address, "there is no GPU {}: this process sees {}", gpu,
                          driver_->gpu_count());
    }
    int none = no_gpu;
    first_gpu_.compare_exchange_strong(none, gpu);
    return {};
  }

  Result<std::int16_t> current() override {
    if (Status status = driver_->start(); !status) return status;
    if (!driver_->has_context()) {
      // CUDA would answer 0, and that GPU may be another rank's.
      if (const int used = first_gpu_; used != no_gpu) return static_cast<std::int16_t>(used);
      return Status(
          Code::invalid_argument,
          "the buffers are all on the CPU, so `after` needs a current GPU (cudaSetDevice)");
    }
    int gpu = 0;
    Status status =
        driver_->check(cudaGetDevice(&gpu), Code::cuda_stream_create_error, "cudaGetDevice");
    return {std::move(status), static_cast<std::int16_t>(gpu)};
  }

  Result<std::int16_t> owner_of(const void* address) override {
    if (Status status = driver_->start(); !status) return status;
    if (const std::optional<int> gpu = driver_->owner_of(address)) {
      return static_cast<std::int16_t>(*gpu);
    }
    return core::refuse(Code::invalid_address, "{} is not in the memory of any GPU", address);
  }

  std::optional<core::NumaNode> numa_node(std::int16_t gpu) override {
    if (!numa_) return std::nullopt;
    const std::lock_guard lock(numa_mutex_);
    const auto [known, is_new] = numa_nodes_.try_emplace(gpu);
    if (is_new) known->second = numa_->node_of(pci_address(gpu));
    return known->second;
  }

  std::unique_ptr<core::AddressCheck> address_check() override {
    const int gpu = first_gpu_;
    return gpu != no_gpu && driver_->is_working() ? make_address_check(*driver_, gpu) : nullptr;
  }

  Result<core::GpuEvents> mark(After after, std::span<const std::int16_t> gpus) override {
    return cuda::mark(driver_, after, gpus);
  }

  std::unique_ptr<core::GpuStream> open_stream(std::int16_t gpu,
                                               core::Direction direction) override {
    return make_copy_stream(driver_, pools_, gpu, direction);
  }

  std::vector<std::unique_ptr<core::DirectReader>> open_direct_readers(
      std::int16_t gpu, const core::DirectSettings& settings) override {
    // Staging holds `pools_`, so shutdown's bounded wait for the pool covers staging too.
    const auto staging =
        std::make_shared<Staging>(driver_, cufile_, gpu, settings.staging_bytes, pools_);
    std::vector<std::unique_ptr<core::DirectReader>> readers(settings.readers);
    for (auto& reader : readers) reader = make_direct_reader(staging, settings.request_bytes);
    const std::lock_guard lock(stagings_mutex_);
    stagings_.push_back(staging);
    return readers;
  }

  std::shared_ptr<core::PoolMemory> add_neighbour(std::shared_ptr<core::PoolMemory> pool,
                                                  core::Pinning pinning) override {
    return pools_->add_neighbour(std::move(pool), pinning);
  }

  bool pin_next() override {
    if (!driver_->is_working()) return false;
    const auto gpu = static_cast<std::int16_t>(first_gpu_.load());
    return pools_->pin_next({gpu, numa_.get(), numa_node(gpu)});
  }

  void when_more_to_pin(std::function<void()> wake) override {
    pools_->when_more_to_pin(std::move(wake));
  }

 private:
  static constexpr int no_gpu = -1;

  /// Empty if the driver does not say.
  std::string pci_address(int gpu) {
    std::array<char, 32> address{};
    const Driver::Scope scope(*driver_, gpu);
    const bool is_known =
        scope.error() == cudaSuccess &&
        cudaDeviceGetPCIBusId(address.data(), static_cast<int>(address.size()), gpu) == cudaSuccess;
    return is_known ? address.data() : "";
  }

  std::shared_ptr<Driver> driver_ = std::make_shared<Driver>();
  std::shared_ptr<HostPools> pools_;
  /// Calls that concern no GPU in particular still need a context, and get this one's.
  std::atomic<int> first_gpu_{no_gpu};

  std::shared_ptr<core::Numa> numa_;
  std::mutex numa_mutex_;
  std::map<std::int16_t, std::optional<core::NumaNode>> numa_nodes_;

  std::shared_ptr<CuFile> cufile_ = std::make_shared<CuFile>();
  std::mutex stagings_mutex_;
  /// Kept here because copies from a staging buffer may outlast its readers, if those die.
  std::vector<std::shared_ptr<Staging>> stagings_;
};

}  // namespace

std::shared_ptr<core::Gpus> make_gpus(std::shared_ptr<core::PoolMemory> pool, core::Pinning pinning,
                                      std::shared_ptr<core::Numa> numa) {
  return std::make_shared<CudaGpus>(std::move(pool), pinning, std::move(numa));
}

}  // namespace kvactor::cuda
