#include "cuda/address_check.hpp"

#include <map>

#include <absl/container/flat_hash_set.h>

#include "core/model/refusal.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::cuda {
namespace {

/// Asks the driver once for each allocation, not for each of a call's thousands of segments.
class PointerCheck final : public core::AddressCheck {
 public:
  PointerCheck(Driver& driver, int gpu) : driver_(driver), scope_(driver, gpu) {}

  Status check(const void* address, Device claimed) override {
    const auto byte = reinterpret_cast<std::uintptr_t>(address);
    const bool on_cpu = claimed.kind == Device::Kind::cpu;
    if (on_cpu) {
      // The driver reserves addresses in pieces of at least a huge page, so one check covers a
      // piece.
      if (!host_pieces_.insert(byte / core::huge_page_bytes).second) return {};
    } else if (const auto known = allocations_.upper_bound(byte);
               known != allocations_.end() && known->second.begin <= byte &&
               known->second.gpu == claimed.index) {
      return {};
    }

    cudaPointerAttributes found{};
    cudaError_t error = scope_.error();
    if (error == cudaSuccess) error = cudaPointerGetAttributes(&found, address);
    Status asked = driver_.check(error, Code::invalid_address, "cudaPointerGetAttributes");
    // CPU memory is served even after CUDA has failed.
    if (!asked) return on_cpu ? Status() : asked;

    const bool is_device = found.type == cudaMemoryTypeDevice;
    if (is_device && (on_cpu || found.device != claimed.index)) {
      return core::refuse(Code::invalid_address, "it is in the memory of GPU {}", found.device);
    }
    if (on_cpu) return {};
    if (!is_device && found.type != cudaMemoryTypeManaged) {
      return {Code::invalid_address, "it is not in the memory of any GPU"};
    }
    const Driver::Scope owner(driver_, claimed.index);
    if (const auto range = driver_.allocation_of(address)) {
      allocations_[range->second] = {range->first, claimed.index};
    }
    return {};
  }

 private:
  struct Allocation {
    std::uintptr_t begin = 0;
    std::int16_t gpu = 0;
  };

  Driver& driver_;
  Driver::Scope scope_;
  /// Keyed by end address.
  std::map<std::uintptr_t, Allocation> allocations_;
  absl::flat_hash_set<std::uintptr_t> host_pieces_;
};

}  // namespace

std::unique_ptr<core::AddressCheck> make_address_check(Driver& driver, int gpu) {
  return std::make_unique<PointerCheck>(driver, gpu);
}

}  // namespace kvactor::cuda
