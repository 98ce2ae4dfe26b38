// Devices, the current context, and what every call checks first.

#include <cstdio>
#include <string_view>

#include <cuda.h>

#include "tests/cuda/stand_in/machine.hpp"

namespace kvactor::test::stand_in {
namespace {

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

void make_current(int gpu) {
  current_gpu() = gpu;
  machine().contexts.insert(gpu);
}

bool forbids_unsafe_calls(const Capture& capture) {
  if (capture_mode == cudaStreamCaptureModeRelaxed) return false;
  if (capture.thread == std::this_thread::get_id()) {
    return capture.mode != cudaStreamCaptureModeRelaxed;
  }
  return capture_mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
}

CUresult get_context(CUcontext* context) {
  const std::uintptr_t handle = current_gpu().value_or(-1) + 1;
  *context = reinterpret_cast<CUcontext>(handle);
  return CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
  const int gpu = static_cast<int>(reinterpret_cast<std::uintptr_t>(context)) - 1;
  current_gpu() = context == nullptr ? std::nullopt : std::optional(gpu);
  return CUDA_SUCCESS;
}

CUresult get_address_range(CUdeviceptr* base, std::size_t* size_bytes, CUdeviceptr address) {
  const std::lock_guard lock(machine_mutex());
  if (!current_gpu()) return CUDA_ERROR_INVALID_CONTEXT;
  const auto* found = range_at(machine().mappings, reinterpret_cast<const void*>(address));
  if (found == nullptr) return CUDA_ERROR_NOT_FOUND;
  *base = reinterpret_cast<CUdeviceptr>(found->first);
  *size_bytes = found->second.size_bytes;
  return CUDA_SUCCESS;
}

CUresult get_pointer_attribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  const std::lock_guard lock(machine_mutex());
  const auto* found = range_at(machine().mappings, reinterpret_cast<const void*>(address));
  if (found == nullptr || attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *static_cast<int*>(data) = found->second.gpu.value_or(0);
  return CUDA_SUCCESS;
}

cudaError_t look_up(std::string_view name, void** function) {
  *function = nullptr;
  if (name == "cuCtxGetCurrent") *function = reinterpret_cast<void*>(&get_context);
  if (name == "cuCtxSetCurrent") *function = reinterpret_cast<void*>(&set_context);
  if (name == "cuMemGetAddressRange") *function = reinterpret_cast<void*>(&get_address_range);
  if (name == "cuPointerGetAttribute") *function = reinterpret_cast<void*>(&get_pointer_attribute);
  return cudaSuccess;
}

}  // namespace

std::optional<int>& current_gpu() {
  thread_local std::optional<int> gpu;
  return gpu;
}

cudaError_t admit(const char* call, Needs needs) {
  ++machine().counters.calls;
  ++machine().calls[call];
  if (Fault& fault = machine().faults[call]; fault.error != cudaSuccess) {
    if (fault.after-- <= 0 && fault.times-- > 0) return fault.error;
  }
  if (needs == Needs::driver) return cudaSuccess;
  if (machine().fatal != cudaSuccess) return machine().fatal;
  if (!current_gpu()) make_current(0);
  if (needs != Needs::no_capture) return cudaSuccess;
  for (const auto& [handle, queue] : machine().streams) {
    if (!queue->capture || !forbids_unsafe_calls(*queue->capture)) continue;
    queue->capture->is_ruined = true;
    return broke(std::string(call) + " ruined a capture", cudaErrorStreamCaptureUnsupported);
  }
  return cudaSuccess;
}

}  // namespace kvactor::test::stand_in

using namespace kvactor::test::stand_in;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : "an error of the stand-in";
}

cudaError_t cudaGetDeviceCount(int* count) {
  return api(__func__, Needs::driver, [&] {
    *count = gpu_count;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDevice(int* gpu) {
  return api(__func__, Needs::driver, [&] {
    *gpu = current_gpu().value_or(0);
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*gpu*/) {
  return api(__func__, Needs::driver, [&] {
    if (attribute != cudaDevAttrCanUseHostPointerForRegisteredMem) {
      return broke("an attribute that the stand-in lacks");
    }
    *value = machine().takes_host_addresses ? 1 : 0;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* address, int size_bytes, int gpu) {
  return api(__func__, Needs::driver, [&] {
    if (gpu < 0 || gpu >= gpu_count) return broke("no such GPU", cudaErrorInvalidDevice);
    const int length = std::snprintf(address, size_bytes, "0000:%dB:00.0", gpu);
    return length < size_bytes ? cudaSuccess : broke("no room for a PCI address");
  });
}

cudaError_t cudaSetDevice(int gpu) {
  return api(__func__, Needs::driver, [&] {
    if (gpu < 0 || gpu >= gpu_count) return broke("no such GPU", cudaErrorInvalidDevice);
    make_current(gpu);
    return cudaSuccess;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return api(__func__, Needs::driver, [&] {
    std::swap(*mode, capture_mode);
    return cudaSuccess;
  });
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*status*/) {
  return api(__func__, Needs::driver, [&] { return look_up(name, function); });
}
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* /*status*/) {
  return api(__func__, Needs::driver, [&] { return look_up(name, function); });
}
#endif

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
