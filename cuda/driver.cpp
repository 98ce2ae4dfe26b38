#include "cuda/driver.hpp"

#include "core/model/refusal.hpp"
#include "core/observe/log.hpp"

namespace kvactor::cuda {
namespace {

bool is_fatal(cudaError_t error) {
  switch (error) {
    case cudaErrorAssert:
    case cudaErrorContextIsDestroyed:
    case cudaErrorCudartUnloading:
    case cudaErrorECCUncorrectable:
    case cudaErrorExternalDevice:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
    case cudaErrorMpsClientTerminated:
    case cudaErrorNvlinkUncorrectable:
#if CUDART_VERSION >= 12080
    case cudaErrorContained:
    case cudaErrorTensorMemoryLeak:
#endif
      return true;
    default:
      return false;
  }
}

template <class Function>
cudaError_t look_up(const char* name, Function*& function) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t error =
      cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr);
#else
  const cudaError_t error = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
  function = reinterpret_cast<Function*>(address);
  return error == cudaSuccess && address == nullptr ? cudaErrorSymbolNotFound : error;
}

}  // namespace

Status Driver::start() {
  const backends::ExitGuard guard;
  if (guard.is_too_late()) return {Code::cuda_stream_synchronize_error, "the process is exiting"};
  std::call_once(once_, [this] {
    start_error_ = connect();
    static std::once_flag in_process;
    if (start_error_ == cudaSuccess) std::call_once(in_process, backends::register_exit_handler);
    started_ = start_error_ == cudaSuccess;
  });
  if (!started_) {
    return core::refuse(Code::unsupported_memory_type, "CUDA {}.{} cannot start: {}",
                        CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                        cudaGetErrorString(start_error_));
  }
  if (lost_ == cudaSuccess) return {};
  return core::refuse(Code::cuda_stream_synchronize_error, "CUDA has had a fatal error: {}",
                      cudaGetErrorString(lost_));
}

cudaError_t Driver::connect() {
  cudaError_t error = cudaGetDeviceCount(&gpu_count_);
  if (error == cudaSuccess) error = look_up("cuCtxGetCurrent", get_context_);
  if (error == cudaSuccess) error = look_up("cuCtxSetCurrent", set_context_);
  if (error == cudaSuccess) error = look_up("cuMemGetAddressRange", get_address_range_);
  if (error == cudaSuccess) error = look_up("cuPointerGetAttribute", get_pointer_attribute_);
  return error;
}

bool Driver::has_context() const {
  CUcontext context = nullptr;
  return get_context_(&context) == CUDA_SUCCESS && context != nullptr;
}

void Driver::lose(cudaError_t error) {
  if (cudaError_t none = cudaSuccess; !lost_.compare_exchange_strong(none, error)) return;
  if (error == cudaErrorCudartUnloading) return;
  core::log(LogLevel::error,
            fmt::format("CUDA has had a fatal error ({}); only CPU memory is served",
                        cudaGetErrorString(error)));
}

Code Driver::note(cudaError_t error, Code code) {
  if (is_fatal(error)) lose(error);
  return error == cudaSuccess ? Code::ok : code;
}

Status Driver::check(cudaError_t error, Code code, std::string_view call) {
  if (note(error, code) == Code::ok) return {};
  return is_fatal(error) ? start() : core::refuse(code, "{}: {}", call, cudaGetErrorString(error));
}

std::optional<Code> Driver::progress(cudaError_t error) {
  if (error == cudaErrorNotReady || error == cudaErrorCudartUnloading) return std::nullopt;
  if (error == cudaSuccess) return Code::ok;
  lose(error);
  return Code::cuda_stream_synchronize_error;
}

std::optional<std::pair<std::uintptr_t, std::uintptr_t>> Driver::allocation_of(
    const void* address) const {
  const auto byte = reinterpret_cast<std::uintptr_t>(address);
  CUdeviceptr base = 0;
  std::size_t size_bytes = 0;
  if (get_address_range_(&base, &size_bytes, byte) != CUDA_SUCCESS) return std::nullopt;
  return std::pair(base, base + size_bytes);
}

std::optional<int> Driver::owner_of(const void* address) const {
  int gpu = 0;
  const CUresult asked = get_pointer_attribute_(&gpu, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                                reinterpret_cast<CUdeviceptr>(address));
  return asked == CUDA_SUCCESS ? std::optional(gpu) : std::nullopt;
}

Driver::Scope::Scope(Driver& driver, int gpu) : driver_(driver) {
  if (exit_guard_.is_too_late()) return;
  driver_.get_context_(&before_);
  error_ = cudaSetDevice(gpu);
  if (error_ == cudaSuccess) error_ = cudaThreadExchangeStreamCaptureMode(&mode_);
}

Driver::Scope::~Scope() {
  if (exit_guard_.is_too_late()) return;
  if (error_ == cudaSuccess) cudaThreadExchangeStreamCaptureMode(&mode_);
  driver_.set_context_(before_);
}

}  // namespace kvactor::cuda
