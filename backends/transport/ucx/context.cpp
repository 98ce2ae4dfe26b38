#include "backends/transport/ucx/context.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <sstream>

#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "backends/process/exit.hpp"
#include "backends/process/fork.hpp"
#include "backends/transport/ucx/environment.hpp"
#include "backends/transport/ucx/window.hpp"
#include "core/devices/system_error.hpp"

namespace kvactor::backends::ucx {
namespace {

/// What is left free for each port, so that UCX can pin more buffers of its own.
constexpr std::size_t reserve_bytes = 128_MiB;

/// While it has a worker, UCX runs a thread around an epoll set. A forked child lacks the thread
/// and shares the set, so its events would wake its parent. `ForkGuard` guards this.
struct {
  int contexts = 0;
  pid_t process = 0;
} users;

/// Null if the system refuses.
std::shared_ptr<void> map_privately(std::size_t size_bytes, int protection) {
  void* const start =
      mmap(nullptr, size_bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  return {start, [size_bytes](void* mapped) { munmap(mapped, size_bytes); }};
}

/// A privileged process may pass the limit. Trying tells, and touches no page.
bool may_lock_more_than(std::size_t limit_bytes) {
  const auto trial = map_privately(limit_bytes + 1, PROT_READ);
  return trial && mlock2(trial.get(), limit_bytes + 1, MLOCK_ONFAULT) == 0;
}

std::string transports_on(const std::vector<std::string>& ports, const Context& context) {
  std::string text(1U << 16U, '\0');
  FILE* file = fmemopen(text.data(), text.size() - 1, "w");
  if (file == nullptr) return {};
  context.ucx.ucp_context_print_info(context.handle(), file);
  (void)std::fclose(file);
  // Such lines end in the transport and its device, as in rc_verbs/mlx5_0:1.
  std::vector<std::string> found;
  std::istringstream lines(text.substr(0, text.find('\0')));
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" resource ") != line.npos &&
        std::ranges::any_of(ports, [&](auto& port) { return line.ends_with("/" + port); })) {
      found.push_back(line.substr(line.rfind(' ') + 1));
    }
  }
  return fmt::format("{}", fmt::join(found, ", "));
}

}  // namespace

bool contains(std::span<const std::byte> memory, std::span<const std::byte> stretch) {
  return std::less_equal<>()(memory.data(), stretch.data()) &&
         std::less_equal<>()(stretch.data() + stretch.size(), memory.data() + memory.size());
}

Context::~Context() {
  const ExitGuard step;
  if (handle_ == nullptr || step.is_too_late()) return;
  if (pool_.handle != nullptr) ucx.ucp_mem_unmap(handle_, pool_.handle);
  for (const auto& buffer : buffers_) ucx.ucp_mem_unmap(handle_, buffer->handle);
  ucx.ucp_cleanup(handle_);
  const ForkGuard guard;
  --users.contexts;
}

Status Context::open(const Parameters& parameters) {
  const ForkGuard guard;
  if (users.contexts != 0 && users.process != getpid()) {
    return {Code::shut_down,
            "UCX cannot start in a process that was forked while its parent used it: fork before "
            "the cluster starts, or spawn the process"};
  }

  // The variables that are read here choose transports and protocols, and may be meant for another
  // user of UCX. Those that describe the fabric, such as UCX_IB_GID_INDEX, are read later.
  ucp_config_t* config = nullptr;
  ucs_status_t status = [&] {
    const TemporaryEnvironment own(guard, "UCX_", {});
    return ucx.ucp_config_read(nullptr, nullptr, &config);
  }();
  if (status != UCS_OK) return failure(Code::incompatible, "its ucx.conf is not valid", status);
  const std::unique_ptr<ucp_config_t, decltype(ucx.ucp_config_release)> owner(
      config, ucx.ucp_config_release);
  if (Status configured = configure(config, parameters); !configured) return configured;

  ucp_params_t wanted{};
  wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
  // With UCP_FEATURE_RMA, UCX would read and write any address for whoever has connected.
  wanted.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
  // Some protocols look memory up in the registration cache. Declaring these events our own gives
  // the context such a cache, without the hooks that another copy of UCX would fight over.
  constexpr int unmappings = UCM_EVENT_VM_UNMAPPED | UCM_EVENT_MEM_TYPE_FREE;
  ucp_context_h context = nullptr;
  ucx.ucm_set_external_event(unmappings);
  status = ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config, &context);
  ucx.ucm_unset_external_event(unmappings);
  if (status != UCS_OK) return failure(Code::unreachable, "it cannot start", status);
  handle_ = context;
  ++users.contexts;
  users.process = getpid();

  pinnings_ = parameters.pinnings;
  transports_ = transports_on(parameters.ports, *this);
  if (!transports_.empty()) return {};
  return core::refuse(Code::unreachable, "UCX has no transport on {}",
                      fmt::join(parameters.ports, ", "));
}

Status Context::configure(ucp_config_t* config, const Parameters& parameters) const {
  const std::string devices = fmt::format("{}", fmt::join(parameters.ports, ","));
  if (const auto status = ucx.ucp_config_modify(config, "NET_DEVICES", devices.c_str());
      status != UCS_OK) {
    return failure(Code::unreachable, "it does not take the list of ports", status);
  }
  for (const auto& [key, value] : parameters.defaults) {
    ucx.ucp_config_modify(config, key.c_str(), value.c_str());
  }
  for (const auto& [key, value] : parameters.given) {
    const auto status = ucx.ucp_config_modify(config, key.c_str(), value.c_str());
    if (status == UCS_OK) continue;
    return core::refuse(Code::invalid_config, "UCX's engine_config: {}={}: {}", key, value,
                        ucx.ucs_status_string(status));
  }
  return {};
}

Result<ucp_mem_h> Context::pin(std::span<std::byte> bytes) const {
  ucp_mem_map_params_t memory{};
  memory.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  memory.address = bytes.data();
  memory.length = bytes.size();
  memory.memory_type = UCS_MEMORY_TYPE_HOST;
  ucp_mem_h pinned = nullptr;
  const auto status = ucx.ucp_mem_map(handle_, &memory, &pinned);
  if (status == UCS_OK) return pinned;
  return failure(Code::out_of_resources, "memory cannot be registered (see ulimit -l)", status);
}

Status Context::register_pool(const std::shared_ptr<core::PoolMemory>& pool) {
  if (pool == nullptr || pool->bytes().empty()) return {};
  if (Status status = check_locked_memory("registering the pool", pool->bytes().size(), pinnings_);
      !status)
    return status;
  // Pinning would fault it in as small pages, for good.
  pool->fault_in_front(pool->bytes().size());
  const auto pinned = pin(pool->bytes());
  if (pinned) pool_ = {pool->bytes(), pool, *pinned};
  return pinned.status();
}

Result<std::shared_ptr<const Registered>> Context::take_buffer() {
  for (const auto& buffer : buffers_) {
    if (buffer.use_count() == 1) return buffer;
  }
  const ExitGuard step;
  if (step.is_too_late()) return Status(Code::shut_down, "the process is exiting");
  if (Status status = check_locked_memory("another link", Window::memory_bytes, pinnings_);
      !status) {
    return status;
  }
  const auto owner = map_privately(Window::memory_bytes, PROT_READ | PROT_WRITE);
  if (!owner) return core::refuse_errno(errno, Code::out_of_resources, "no memory for a stream");
  const std::span bytes(static_cast<std::byte*>(owner.get()), Window::memory_bytes);
  const auto pinned = pin(bytes);
  if (!pinned) return pinned.status();
  return buffers_.emplace_back(std::make_shared<Registered>(Registered{bytes, owner, *pinned}));
}

Status Context::failure(Code code, const char* what, ucs_status_t status) const {
  return core::refuse(code, "UCX: {}: {}", what, ucx.ucs_status_string(status));
}

std::size_t pinned_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmPin:") continue;
  std::size_t size_kib = 0;
  status >> size_kib;
  return size_kib * 1_KiB;
}

Status check_locked_memory(const char* purpose, std::size_t size_bytes, std::size_t pinnings) {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  const std::size_t needed_bytes = pinned_bytes() + (size_bytes + reserve_bytes) * pinnings;
  if (needed_bytes <= limit.rlim_cur || may_lock_more_than(limit.rlim_cur)) return {};
  return core::refuse(Code::out_of_resources, "ulimit -l is {} KiB, and {} needs it to be {} KiB",
                      limit.rlim_cur / 1_KiB, purpose, needed_bytes / 1_KiB);
}

Status check_keys(const Parameters::Values& given, const std::string& line) {
  for (const auto& [key, value] : given) {
    const bool is_listed =
        line.find(" " + key + "=") != line.npos || line.find("," + key + "=") != line.npos;
    if ((line.starts_with("invalid configuration") && is_listed) ||
        line.starts_with("Invalid value for " + key + ":")) {
      return core::refuse(Code::invalid_config,
                          "UCX's engine_config: neither UCX nor a transport in use takes {}={}",
                          key, value);
    }
  }
  return {};
}

}  // namespace kvactor::backends::ucx
