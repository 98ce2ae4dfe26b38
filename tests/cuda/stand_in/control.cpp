#include "tests/cuda/platform.hpp"
#include "tests/cuda/stand_in/machine.hpp"

namespace kvactor::test::stand_in {

namespace {

std::size_t sum_of_registrations() {
  std::size_t size_bytes = 0;
  for (const auto& [address, registration] : machine().registrations) {
    if (!registration.is_allocated) size_bytes += registration.size_bytes;
  }
  return size_bytes;
}

}  // namespace

Machine& machine() {
  // Never destroyed, since a case looks at it while its process exits.
  static auto* const instance = new Machine();
  return *instance;
}

std::condition_variable& registrations_changed() {
  static std::condition_variable changed;
  return changed;
}

std::mutex& machine_mutex() {
  static std::mutex mutex;
  return mutex;
}

cudaError_t broke(const std::string& rule, cudaError_t error) {
  machine().broken_rules.insert(rule);
  return error;
}

void inject(const std::string& call, Fault fault) {
  const std::lock_guard lock(machine_mutex());
  machine().faults[call] = fault;
}

void crash(cudaError_t error) {
  const std::lock_guard lock(machine_mutex());
  machine().fatal = error;
  for (const auto& queue : machine().queues) queue->work.clear();
}

void hang(int gpu) {
  const std::lock_guard lock(machine_mutex());
  machine().hung.insert(gpu);
}

void heal() {
  const std::lock_guard lock(machine_mutex());
  machine().hung.clear();
}

void catch_up() {
  const std::lock_guard lock(machine_mutex());
  run_all();
}

void refuse_host_addresses() {
  const std::lock_guard lock(machine_mutex());
  machine().takes_host_addresses = false;
}

std::size_t registered_bytes() {
  const std::lock_guard lock(machine_mutex());
  return sum_of_registrations();
}

bool wait_until_registered(std::size_t size_bytes) {
  std::unique_lock lock(machine_mutex());
  return registrations_changed().wait_for(lock, std::chrono::minutes(1),
                                          [&] { return sum_of_registrations() == size_bytes; });
}

void on_register(std::function<void()> hook) {
  const std::lock_guard lock(machine_mutex());
  machine().on_register = std::move(hook);
}

Counters& counters() {
  return machine().counters;
}

std::size_t calls_of(const std::string& call) {
  const std::lock_guard lock(machine_mutex());
  return machine().calls[call];
}

bool has_context(int gpu) {
  const std::lock_guard lock(machine_mutex());
  return machine().contexts.contains(gpu);
}

}  // namespace kvactor::test::stand_in

namespace kvactor::test::platform {

using stand_in::machine;

void begin_case() {
  const std::lock_guard lock(stand_in::machine_mutex());
  // Queued waits keep queues alive, their own included.
  for (const auto& queue : machine().queues) queue->work.clear();
  machine() = {};
  stand_in::current_gpu().reset();
}

std::string end_case() {
  const std::lock_guard lock(stand_in::machine_mutex());
  // Work that was left behind now finds its memory gone.
  stand_in::run_all();
  std::string found;
  for (const std::string& rule : machine().broken_rules) found += rule + "; ";
  // Nothing can be given back after a fatal error.
  if (machine().fatal != cudaSuccess) return found;
  const auto check = [&](const char* what, std::size_t count) {
    if (count != 0) found += std::to_string(count) + " " + what + " leaked; ";
  };
  check("streams", machine().streams.size());
  check("cuFile handles", machine().cufile_handles.size());
  check("cuFile buffers", machine().cufile_buffers.size());
  check("events", machine().events.size());
  check("registrations", machine().registrations.size());
  check("allocations", machine().mappings.size() - machine().registrations.size());
  return found;
}

void stall(cudaStream_t stream, std::shared_ptr<const std::atomic<bool>> released) {
  stand_in::api(__func__, stand_in::Needs::context,
                [&] { return stand_in::submit(stream, {.released = std::move(released)}); });
}

}  // namespace kvactor::test::platform
