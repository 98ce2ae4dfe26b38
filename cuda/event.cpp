#include "cuda/event.hpp"

namespace kvactor::cuda {
namespace {

constexpr Code sync_error = Code::cuda_stream_synchronize_error;

/// Recording or waiting on a stream that is capturing would become part of the graph, or ruin it.
Status check_not_capturing(Driver& driver, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t error = cudaStreamIsCapturing(stream, &capture);
  if (error == cudaErrorStreamCaptureImplicit || capture != cudaStreamCaptureStatusNone) {
    return {Code::invalid_argument, "the stream is capturing a CUDA graph"};
  }
  return driver.check(error, sync_error, "cudaStreamIsCapturing");
}

Status record_after_stream(Driver& driver, RecordedEvent& event, cudaStream_t stream) {
  if (Status status = check_not_capturing(driver, stream); !status) return status;
  const cudaError_t error = event.record(stream);
  if (error == cudaErrorInvalidResourceHandle) {
    return {Code::invalid_argument, "the stream in `after` is not on a GPU of the buffers"};
  }
  return driver.check(error, sync_error, "cudaEventRecord");
}

/// The caller may record its event again. So `event` is recorded on a temporary stream that waits
/// for the caller's event as it is now. A stream that is destroyed still finishes its work.
Status record_after_event(Driver& driver, RecordedEvent& event, cudaEvent_t theirs) {
  if (theirs == nullptr) return {Code::invalid_argument, "the event in `after` is null"};
  cudaStream_t relay = nullptr;
  Status status = driver.check(cudaStreamCreateWithFlags(&relay, cudaStreamNonBlocking),
                               Code::cuda_stream_create_error, "cudaStreamCreateWithFlags");
  if (!status) return status;
  status = driver.check(cudaStreamWaitEvent(relay, theirs, 0), sync_error, "cudaStreamWaitEvent");
  if (status) status = record_after_stream(driver, event, relay);
  Status destroyed =
      driver.check(cudaStreamDestroy(relay), Code::cuda_stream_destroy_error, "cudaStreamDestroy");
  return status ? destroyed : status;
}

bool names_a_stream_of_each_gpu(After after) {
  return after.kind() != After::Kind::event &&
         (after.stream() == nullptr || after.stream() == cudaStreamLegacy ||
          after.stream() == cudaStreamPerThread);
}

}  // namespace

RecordedEvent::~RecordedEvent() {
  if (event_ == nullptr) return;
  if (const Driver::Scope scope(*driver_, gpu_); scope.error() == cudaSuccess) {
    cudaEventDestroy(event_);
  }
}

cudaError_t RecordedEvent::record(cudaStream_t stream) {
  const cudaError_t error = cudaEventCreateWithFlags(&event_, cudaEventDisableTiming);
  return error == cudaSuccess ? cudaEventRecord(event_, stream) : error;
}

std::optional<Code> RecordedEvent::poll() const {
  const Driver::Scope scope(*driver_, gpu_);
  return driver_->progress(scope.error() == cudaSuccess ? cudaEventQuery(event_) : scope.error());
}

Status RecordedEvent::make_stream_wait(Stream stream) const {
  const Driver::Scope scope(*driver_, gpu_);
  Status status = driver_->check(scope.error(), sync_error, "cudaSetDevice");
  if (status) status = check_not_capturing(*driver_, stream);
  if (!status) return status;
  return driver_->check(cudaStreamWaitEvent(stream, event_, 0), sync_error, "cudaStreamWaitEvent");
}

Result<core::GpuEvents> mark(const std::shared_ptr<Driver>& driver, After after,
                             std::span<const std::int16_t> gpus) {
  core::GpuEvents events;
  if (after.kind() == After::Kind::nothing) return events;
  Status status;
  for (const std::int16_t gpu : gpus) {
    auto event = std::make_shared<RecordedEvent>(driver, gpu);
    const Driver::Scope scope(*driver, gpu);
    status = driver->check(scope.error(), Code::cuda_stream_create_error, "cudaSetDevice");
    if (status) {
      status = after.kind() == After::Kind::event
                   ? record_after_event(*driver, *event, after.event())
                   : record_after_stream(*driver, *event, after.stream());
    }
    if (status) events.push_back(std::move(event));
    // Any other stream is on one GPU, and older toolkits cannot say which but by refusing.
    if (names_a_stream_of_each_gpu(after) ? !status : status.code() != Code::invalid_argument)
      break;
  }
  return {std::move(status), std::move(events)};
}

}  // namespace kvactor::cuda
