// Streams, events and captures: what runs when.

#include <algorithm>

#include "tests/cuda/stand_in/machine.hpp"

namespace kvactor::test::stand_in {
namespace {

using enum Queue::Kind;

constexpr cudaError_t bad_handle = cudaErrorInvalidResourceHandle;

Queue* new_queue(Queue::Kind kind) {
  const int gpu = current_gpu().value_or(0);
  return machine().queues.emplace_back(std::make_shared<Queue>(gpu, kind)).get();
}

cudaError_t create_stream(cudaStream_t* stream, unsigned flags) {
  if (flags > cudaStreamNonBlocking) return broke("unknown stream flags");
  *stream = reinterpret_cast<cudaStream_t>(machine().next_handle++);
  machine().streams[*stream] = new_queue(flags == cudaStreamNonBlocking ? non_blocking : blocking);
  return cudaSuccess;
}

/// A GPU's legacy stream and its blocking streams wait for each other.
bool are_ordered(const Queue& one, const Queue& other) {
  return one.gpu == other.gpu && std::min(one.kind, other.kind) == legacy &&
         std::max(one.kind, other.kind) == blocking;
}

bool is_tied_to_capture(const Queue& queue) {
  return std::ranges::any_of(machine().queues, [&](const auto& other) {
    return other->capture && are_ordered(queue, *other);
  });
}

EventState* state_of(cudaEvent_t event) {
  const auto found = machine().events.find(event);
  if (found != machine().events.end()) return &found->second;
  broke("a handle is not an event's");
  return nullptr;
}

cudaError_t query(const Point& point) {
  if (!point.queue || point.queue->done >= point.count) return cudaSuccess;
  reach(point);
  return cudaErrorNotReady;
}

}  // namespace

Queue* queue_of(cudaStream_t stream) {
  const int gpu = current_gpu().value_or(0);
  if (stream == nullptr || stream == cudaStreamLegacy) {
    Queue*& queue = machine().legacy_streams[gpu];
    return queue != nullptr ? queue : queue = new_queue(legacy);
  }
  if (stream == cudaStreamPerThread) {
    Queue*& queue = machine().thread_streams[{gpu, std::this_thread::get_id()}];
    return queue != nullptr ? queue : queue = new_queue(blocking);
  }
  const auto found = machine().streams.find(stream);
  if (found != machine().streams.end()) return found->second;
  broke("a handle is not a stream's");
  return nullptr;
}

cudaError_t submit(cudaStream_t stream, Work work) {
  Queue* queue = queue_of(stream);
  if (queue == nullptr) return bad_handle;
  // No test puts anything in its graph, so whatever gets there has strayed.
  if (queue->capture) return broke("work went into a capture", cudaSuccess);
  if (is_tied_to_capture(*queue)) {
    return broke("the legacy stream was used during a capture", cudaErrorStreamCaptureImplicit);
  }
  for (const auto& other : machine().queues) {
    if (are_ordered(*queue, *other)) work.waits.push_back(other->end());
  }
  queue->work.push_back(std::move(work));
  return cudaSuccess;
}

bool reach(const Point& point) {
  while (point.queue && point.queue->done < point.count) {
    Queue& queue = *point.queue;
    if (machine().hung.contains(queue.gpu) || machine().fatal != cudaSuccess) return false;
    const Work& next = queue.work.front();
    if (!std::ranges::all_of(next.waits, reach) || (next.released && !*next.released)) return false;
    if (next.run) next.run();
    queue.work.pop_front();
    ++queue.done;
  }
  return true;
}

cudaError_t synchronize(cudaStream_t stream) {
  if (const cudaError_t error = submit(stream, {}); error != cudaSuccess) return error;
  return reach(queue_of(stream)->end()) ? cudaSuccess
                                        : broke("a wait would never end", cudaErrorUnknown);
}

void run_all() {
  for (const auto& queue : machine().queues) reach(queue->end());
}

}  // namespace kvactor::test::stand_in

using namespace kvactor::test::stand_in;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return api(__func__, Needs::context, [&] {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return api(__func__, Needs::context, [&] { return create_stream(stream, flags); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return api(__func__, Needs::context, [&] { return create_stream(stream, flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  bool has_run = false;
  const cudaError_t error = api(__func__, Needs::context, [&] {
    has_run = true;
    return machine().streams.erase(stream) == 1 ? cudaSuccess
                                                : broke("a handle is not a stream's", bad_handle);
  });
  // CUDA leaves a handle undefined after this call whatever it returns, so there is no retry.
  const std::lock_guard lock(machine_mutex());
  if (!has_run) machine().streams.erase(stream);
  return error;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return api(__func__, Needs::no_capture, [&] {
    Queue* queue = queue_of(stream);
    return queue == nullptr ? bad_handle : query(queue->end());
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api(__func__, Needs::no_capture, [&] { return synchronize(stream); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return api(__func__, Needs::context, [&] {
    if (flags != 0) return broke("unknown wait flags");
    const EventState* state = state_of(event);
    return state == nullptr ? bad_handle : submit(stream, {.waits = {state->point}});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api(__func__, Needs::context, [&] {
    *event = reinterpret_cast<cudaEvent_t>(machine().next_handle++);
    machine().events[*event] = {.gpu = current_gpu().value_or(0),
                                .is_blocking = (flags & cudaEventBlockingSync) != 0};
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api(__func__, Needs::context, [&] {
    if (state_of(event) == nullptr) return bad_handle;
    machine().events.erase(event);
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return api(__func__, Needs::context, [&] {
    EventState* state = state_of(event);
    Queue* queue = queue_of(stream);
    // A mismatch breaks no rule: it is the only way to ask older toolkits for a stream's GPU.
    if (state == nullptr || queue == nullptr || state->gpu != queue->gpu) return bad_handle;
    const cudaError_t error = submit(stream, {.is_event = true});
    if (error == cudaSuccess) state->point = queue->end();
    std::size_t& most = machine().counters.most_events_queued;
    most = std::max<std::size_t>(most, std::ranges::count_if(queue->work, &Work::is_event));
    return error;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return api(__func__, Needs::no_capture, [&] {
    const EventState* state = state_of(event);
    return state == nullptr ? bad_handle : query(state->point);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api(__func__, Needs::no_capture, [&] {
    const EventState* state = state_of(event);
    if (state == nullptr) return bad_handle;
    if (!state->is_blocking) broke("a wait for an event would spin");
    return reach(state->point) ? cudaSuccess : broke("a wait would never end", cudaErrorUnknown);
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return api(__func__, Needs::context, [&] {
    Queue* queue = queue_of(stream);
    if (queue == nullptr || queue->kind == legacy || queue->capture) {
      return broke("this stream cannot begin a capture");
    }
    queue->capture = {mode, std::this_thread::get_id()};
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return api(__func__, Needs::context, [&] {
    Queue* queue = queue_of(stream);
    if (queue == nullptr || !queue->capture) return broke("there is no capture to end");
    const bool is_ruined = queue->capture->is_ruined;
    queue->capture.reset();
    *graph = nullptr;
    return is_ruined ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return api(__func__, Needs::context, [&] {
    const Queue* queue = queue_of(stream);
    if (queue == nullptr) return bad_handle;
    if (is_tied_to_capture(*queue)) return cudaErrorStreamCaptureImplicit;
    *status = !queue->capture             ? cudaStreamCaptureStatusNone
              : queue->capture->is_ruined ? cudaStreamCaptureStatusInvalidated
                                          : cudaStreamCaptureStatusActive;
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t /*graph*/) {
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
