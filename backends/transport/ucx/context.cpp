#include "backends/transport/ucx/context.hpp"

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <vector>

#include <absl/strings/str_split.h>
#include <unistd.h>

#include "backends/process/exit.hpp"
#include "backends/process/fork.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::ucx {
namespace {

/// While it has a worker, UCX runs a thread around an epoll set. A forked child lacks the thread
/// and shares the set, so its sockets would wake its parent. `ForkGuard` guards this.
struct {
  int contexts = 0;
  pid_t process = 0;
} users;

/// Older versions know a transport's keys only without its prefix, and newer ones only with it.
std::vector<std::string> spellings_of(const std::string& key) {
  if (key.starts_with("TCP_")) return {key, key.substr(4)};
  return {key};
}

}  // namespace

Context::~Context() {
  const ExitGuard step;
  if (handle_ == nullptr || step.is_too_late()) return;
  if (registration_ != nullptr) ucx.ucp_mem_unmap(handle_, registration_);
  ucx.ucp_cleanup(handle_);
  const ForkGuard guard;
  --users.contexts;
}

Status Context::open(const Parameters& parameters) {
  const ForkGuard guard;
  if (users.contexts != 0 && users.process != getpid()) {
    return {Code::invalid_config,
            "UCX cannot start in a process that was forked while its parent used it: fork before "
            "the cluster starts, or spawn the process"};
  }

  ucp_config_t* config = nullptr;
  if (const auto status = ucx.ucp_config_read(nullptr, nullptr, &config); status != UCS_OK) {
    return failure(Code::invalid_config, "a UCX_ variable is not valid", status);
  }
  const std::unique_ptr<ucp_config_t, decltype(ucx.ucp_config_release)> owner(
      config, ucx.ucp_config_release);
  for (const auto* values : {&parameters.defaults, &parameters.given}) {
    for (const auto& [key, value] : *values) {
      for (const std::string& spelling : spellings_of(key)) {
        const auto status = ucx.ucp_config_modify(config, spelling.c_str(), value.c_str());
        if (status != UCS_OK && spelling == key && values == &parameters.given) {
          return core::refuse(Code::invalid_config, "UCX's engine_config: {}={}: {}", key, value,
                              ucx.ucs_status_string(status));
        }
      }
    }
  }

  ucp_params_t wanted{};
  wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
  wanted.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
  ucp_context_h context = nullptr;
  const auto status = ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config, &context);
  if (status != UCS_OK) return failure(Code::invalid_config, "it cannot start", status);
  handle_ = context;
  ++users.contexts;
  users.process = getpid();
  const std::vector<std::string> names = absl::StrSplit(transports(), ", ");
  is_plain_tcp_ = parameters.defaults.contains("RNDV_THRESH") &&
                  std::ranges::all_of(names, [](auto& name) { return name.starts_with("tcp/"); });
  return {};
}

bool Context::sends_eagerly(std::size_t size_bytes) const {
  return is_plain_tcp_ && size_bytes <= core::cluster::parcel_bytes;
}

Status Context::register_pool(std::shared_ptr<core::PoolMemory> pool) {
  if (pool == nullptr || pool->bytes().empty()) return {};
  pool_ = std::move(pool);
  ucp_mem_map_params_t memory{};
  memory.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  memory.address = pool_->bytes().data();
  memory.length = pool_->bytes().size();
  memory.memory_type = UCS_MEMORY_TYPE_HOST;
  const auto status = ucx.ucp_mem_map(handle_, &memory, &registration_);
  if (status == UCS_OK) return {};
  registration_ = nullptr;
  return core::refuse(Code::out_of_resources, "the pool cannot be registered (see ulimit -l): {}",
                      ucx.ucs_status_string(status));
}

std::string Context::transports() const {
  std::string text(1U << 16U, '\0');
  FILE* file = fmemopen(text.data(), text.size() - 1, "w");
  if (file == nullptr) return {};
  ucx.ucp_context_print_info(handle_, file);
  (void)std::fclose(file);
  // Such lines end in the transport and its device, as in tcp/lo.
  std::string found;
  std::istringstream lines(text.substr(0, text.find('\0')));
  for (std::string line; std::getline(lines, line);) {
    if (line.find(" resource ") == std::string::npos) continue;
    found += (found.empty() ? "" : ", ") + line.substr(line.rfind(' ') + 1);
  }
  return found;
}

ucp_mem_h Context::registration_of(std::span<const std::byte> bytes) const {
  if (registration_ == nullptr) return nullptr;
  const auto pool = pool_->bytes();
  const bool is_inside =
      std::less_equal<>()(pool.data(), bytes.data()) &&
      std::less_equal<>()(bytes.data() + bytes.size(), pool.data() + pool.size());
  return is_inside ? registration_ : nullptr;
}

Status Context::failure(Code code, const char* what, ucs_status_t status) const {
  return core::refuse(code, "UCX: {}: {}", what, ucx.ucs_status_string(status));
}

bool lists_unused_keys(const std::string& line) {
  return line.starts_with("invalid configuration");
}

Status check_keys(const Parameters::Values& given, const std::string& line) {
  const auto is_listed = [&](const std::string& key) {
    return line.find(" " + key + "=") != line.npos || line.find("," + key + "=") != line.npos;
  };
  const auto is_invalid = [&](const std::string& key) {
    return line.starts_with("Invalid value for " + key + ":");
  };
  for (const auto& [key, value] : given) {
    const auto spellings = spellings_of(key);
    if ((lists_unused_keys(line) && std::ranges::all_of(spellings, is_listed)) ||
        std::ranges::any_of(spellings, is_invalid)) {
      return core::refuse(Code::invalid_config,
                          "UCX's engine_config: neither UCX nor a transport in use takes {}={}",
                          key, value);
    }
  }
  return {};
}

}  // namespace kvactor::backends::ucx
