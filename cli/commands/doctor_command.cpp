#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <random>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/engine/engine_memory.hpp"
#include "app/output/figures.hpp"
#include "app/output/json_line.hpp"
#include "app/process/resources.hpp"
#include "app/process/scratch_folder.hpp"
#include "backends/file/uring.hpp"
#include "backends/memory/memory_limit.hpp"
#include "backends/memory/shared_memory.hpp"
#include "backends/transport/addresses.hpp"
#include "backends/transport/ucx.hpp"
#include "cli/commands/admin_client.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/finding.hpp"
#include "cli/commands/store_check.hpp"
#include "core/observe/log.hpp"
#include "cuda/gpus.hpp"
#include "kvactor/log.hpp"
#include "kvactor/runtime.hpp"
#include "runtime/config/backend_table.hpp"
#include "runtime/wiring/node.hpp"

namespace kvactor::cli {
namespace {

namespace fs = std::filesystem;
using enum Finding::Verdict;
using config::Settings;
using Findings = std::vector<Finding>;

constexpr std::uint64_t trial_block_bytes = 64_KiB;
constexpr std::uint64_t trial_bytes = 16_MiB;
const Options long_timeout{.timeout = std::chrono::seconds(10)};

/// Collects the runtime's warnings, in which it explains why it takes a slower path.
class Warnings {
 public:
  Warnings() {
    (void)set_logging(
        {.level = LogLevel::warning, .callback = [collected = collected_](const LogRecord& record) {
           const std::lock_guard lock(collected->mutex);
           collected->text +=
               fmt::format("{}{}", collected->text.empty() ? "" : "; ", record.message);
         }});
  }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() { (void)set_logging({}); }

  std::string take() {
    const std::lock_guard lock(collected_->mutex);
    return std::exchange(collected_->text, {});
  }

 private:
  struct Collected {
    std::mutex mutex;
    std::string text;
  };
  std::shared_ptr<Collected> collected_ = std::make_shared<Collected>();
};

/// Saves one new block on a node, and loads it again.
class RoundTrip {
 public:
  RoundTrip() {
    std::random_device random;
    keys_.push_back({random(), random()});
  }

  /// Starts a node. The previous one is stopped first, so that the new one can take over its disk.
  Status start(const Settings& settings) {
    node_ = nullptr;
    runtime_ = Runtime();
    auto node = detail::Node::start(settings);
    if (!node) return node.status();
    node_ = node->get();
    runtime_ = Runtime(std::move(*node));
    return {};
  }

  Status save(bool flushes = false) {
    memory_.fill(0, keys_[0]);
    return with_cache([&](const Cache& cache) -> Status {
      Status saved = cache.save(keys_, memory_.layout().select({0}), long_timeout).wait();
      if (!saved || !flushes) return saved;
      return cache.flush(long_timeout).wait();
    });
  }

  Status load() {
    memory_.poison(0);
    Status status = with_cache([&](const Cache& cache) -> Status {
      return cache.load(keys_, memory_.layout().select({0}), long_timeout).wait();
    });
    if (!status || memory_.holds(0, keys_[0])) return status;
    return {Code::internal_error, "the block came back with other bytes"};
  }

  void remove() {
    (void)with_cache(
        [&](const Cache& cache) -> Status { return cache.remove(keys_, long_timeout).wait(); });
  }

  [[nodiscard]] Statistics statistics() const { return runtime_.statistics(); }
  /// Requires that `start` has succeeded.
  [[nodiscard]] detail::Node& node() const { return *node_; }

 private:
  template <class Work>
  Status with_cache(Work work) {
    const Result<Cache> cache = runtime_.open({.model = "kvactor doctor",
                                               .dtype = "bytes",
                                               .block_tokens = 1,
                                               .parts = {{"block", trial_block_bytes}}});
    return cache ? work(*cache) : cache.status();
  }

  std::vector<Key> keys_;
  app::EngineMemory memory_{1, trial_block_bytes, 1};
  Runtime runtime_;
  detail::Node* node_ = nullptr;
};

Settings small_and_alone(Settings settings) {
  settings.memory.size_bytes = trial_bytes;
  settings.cluster = {};
  settings.store = {};
  settings.disk = {};
  return settings;
}

Finding check_memory(const Settings& settings) {
  const std::uint64_t size_bytes = settings.mapped_bytes();
  if (size_bytes == 0) return {"memory", skipped, "memory.size is 0"};
  if (const std::uint64_t limit_bytes = backends::memory_limit_bytes(); size_bytes > limit_bytes) {
    return {"memory", failed,
            fmt::format("{} is more than the {} that this process can have",
                        app::rounded_size(size_bytes), app::rounded_size(limit_bytes)),
            "lower memory.size, or raise the container's limit"};
  }
  RoundTrip trip;
  Status status = trip.start(small_and_alone(settings));
  if (status) status = trip.save();
  if (status) status = trip.load();
  if (!status)
    return {"memory", failed, status.message(), "allow memfd_create and new threads (ulimit -u)"};
  if (const auto free_bytes = app::available_bytes(); free_bytes && size_bytes > *free_bytes) {
    return {"memory", warning,
            fmt::format("a pool of {} is more than the {} that is free now",
                        app::rounded_size(size_bytes), app::rounded_size(*free_bytes)),
            "lower memory.size, unless its node is running already"};
  }
  return {"memory", ok,
          fmt::format("a block went through a pool and back; {} fits, with {} copy lanes",
                      app::rounded_size(size_bytes), settings.copy.lanes)};
}

Finding check_io_uring(const Settings& settings) {
  const config::PosixParameters posix = config::posix_parameters(settings.backends);
  if (!posix.use_uring) return {"io_uring", skipped, "use_uring is false: plain reads and writes"};
  const auto ring = backends::make_uring(posix.kernel_queue_size, [](const Status&) {});
  if (ring) return {"io_uring", ok, "available"};
  return {"io_uring", settings.disk.is_set() ? warning : skipped,
          ring.message() + "; a disk tier uses plain reads and writes",
          "allow io_uring in the container's seccomp profile, and set kernel.io_uring_disabled=0"};
}

void check_disk(const Settings& settings, const std::string& path, Findings& findings) try {
  fs::path nearest = fs::absolute(path);
  while (!fs::exists(nearest)) nearest = nearest.parent_path();
  const app::ScratchFolder scratch(nearest);
  Settings trial = small_and_alone(settings);
  trial.disk = {{scratch.path()}, trial_bytes};

  RoundTrip trip;
  Status status = trip.start(trial);
  if (status) status = trip.save(true);
  if (status) status = trip.start(trial);
  if (status) status = trip.load();
  if (!status) throw std::runtime_error(status.message());
  const Statistics::Disk used = trip.statistics().disk;
  Finding& disk = findings.emplace_back(Finding{
      "disk", ok,
      fmt::format("a block was written in {} and read after a restart, with {}", nearest.string(),
                  used.uses_io_uring ? "io_uring" : "plain reads and writes")});
  if (const std::uint64_t free_bytes = fs::space(nearest).available;
      free_bytes < settings.disk.size_bytes.value_or(0)) {
    disk.verdict = warning;
    disk.detail += fmt::format("; only {} is free", app::rounded_size(free_bytes));
    disk.remedy = "lower disk.size, unless the tier has the rest already";
  }
  findings.push_back(used.uses_direct_io
                         ? Finding{"direct I/O", ok, "the page cache is bypassed"}
                         : Finding{"direct I/O", warning,
                                   "the file system refuses it, so the page cache is used",
                                   "put disk.path on ext4 or XFS, and not on tmpfs or overlayfs"});
} catch (const std::runtime_error& error) {
  findings.push_back({"disk", failed, error.what(),
                      "make disk.path a folder that this user can write, on a disk with room"});
}

void check_cuda(const Settings& settings, Warnings& warnings, Findings& findings) {
  const auto pool = backends::map_shared_memory(trial_bytes);
  const auto gpus = pool ? cuda::make_gpus(*pool) : nullptr;
  const Status usable =
      gpus ? gpus->use(0) : Status(Code::unsupported_memory_type, "this build has no CUDA support");
  if (!usable) {
    findings.push_back(
        {"CUDA", config::direct_settings(settings.backends) ? warning : skipped,
         usable.message() + "; only CPU memory is served",
         gpus ? "for GPU memory, install NVIDIA's driver, and check CUDA_VISIBLE_DEVICES"
              : "for GPU memory, build with the CUDA Toolkit, 12 or later"});
    return findings.push_back({"pinning", skipped, "there is no GPU"});
  }
  int count = 1;
  while (gpus->use(static_cast<std::int16_t>(count))) ++count;
  findings.push_back({"CUDA", ok, fmt::format("the driver works, and GPUs in sight: {}", count)});
  warnings.take();
  while (gpus->pin_next()) continue;
  const std::string refusal = warnings.take();
  findings.push_back(
      refusal.empty()
          ? Finding{"pinning", ok,
                    fmt::format("a pool of {} was pinned, for direct copies",
                                app::rounded_size(trial_bytes))}
          : Finding{"pinning", warning, refusal, "raise ulimit -l, as with --ulimit memlock=-1"});
}

Finding check_ucx(const Settings& settings) {
  const Settings::Cluster& cluster = settings.cluster;
  if (!cluster.has_address()) return {"UCX", skipped, "the cluster does not span hosts"};
  if (cluster.listen) {
    if (const auto endpoint = backends::net::resolve_listen(*cluster.listen); !endpoint) {
      return {"UCX", failed, endpoint.message(),
              "put one of this host's addresses in cluster.listen"};
    }
  }
  if (!cluster.trusts_network()) {
    return {"UCX", ok, "it is not loaded, since RDMA needs cluster.network = \"trusted\""};
  }
  auto given = settings.backends.parameters("UCX");
  if (!given) return {"UCX", skipped, "the backend table leaves it disabled"};

  std::string complaint;
  const auto rdma = backends::start_rdma({(*given)["device_list"], (*given)["engine_config"],
                                          nullptr, [&](const auto& line) { complaint = line; }});
  if (!rdma) return {"UCX", failed, rdma.message(), "correct [backends.UCX]"};
  const std::string transports = (*rdma)->transports();
  if (transports.empty()) {
    const std::string why = "RDMA is not used: " + (*rdma)->obstacle();
    if (complaint.empty()) return {"UCX", ok, why};
    return {"UCX", warning, why, "mend that, or blocks go over plain TCP"};
  }
  const std::string used = "RDMA uses " + transports;
  if (const Status room = (*rdma)->check_pool(settings.memory.size_bytes); !room) {
    return {"UCX", warning, used + ", with one more copy: " + room.message(),
            "raise ulimit -l, as with --ulimit memlock=-1"};
  }
  if (complaint.empty()) return {"UCX", ok, used};
  return {"UCX", warning, used + "; " + complaint, "check [backends.UCX]"};
}

Finding through_cluster(RoundTrip& trip) {
  Status status = trip.save();
  if (status.code() == Code::no_space) {
    return {"cluster", warning, "no other node has a pool to try a block on",
            "start an engine or `kvactor serve`, and run this again"};
  }
  if (status) status = trip.load();
  trip.remove();
  if (!status) {
    return {"cluster", failed, status.message(),
            "look for a node that `kvactor status` cannot reach"};
  }
  return {"cluster", ok,
          fmt::format("a block went to another node and back, {}",
                      trip.statistics().cluster.received_bytes != 0 ? "over a link"
                                                                    : "through its shared pool")};
}

/// Gives a finding for each node that cannot be reached, and one for each path that has worked.
Findings check_links(detail::Node& node) {
  using core::link::Path;
  const std::optional<detail::BlockPath> own = node.block_path();
  if (!own) return {};
  const Result<std::vector<detail::LinkProbe>> probes = node.probe_links();
  if (!probes) return {{"links", failed, probes.message(), "check the leader and the network"}};
  if (probes->empty()) {
    return {{"links", skipped, "no node has a pool; this host would use " + in_words(*own)}};
  }
  Findings findings;
  std::map<Path, std::multiset<std::string>> reached;
  for (const detail::LinkProbe& probe : *probes) {
    if (probe.status) {
      reached[probe.path].insert(probe.address);
      continue;
    }
    findings.push_back({"links", failed, probe.status.message(),
                        "let the hosts reach each other on any TCP port of that address, or give "
                        "that node another in cluster.listen"});
  }
  for (const auto& [path, addresses] : reached) {
    Finding& finding = findings.emplace_back(Finding{
        "links", ok,
        fmt::format("a block went to {} and back, over {}", fmt::join(addresses, ", "),
                    path == own->path ? in_words(*own) : std::string(detail::in_words(path)))});
    if (path == own->path) continue;
    finding.verdict = warning;
    finding.remedy = path == Path::tls
                         ? "for a faster path, set cluster.network = \"trusted\" there too"
                         : "for RDMA, run `kvactor doctor` there, and see both nodes' warnings";
  }
  return findings;
}

void check_cluster(const Settings& settings, Findings& findings) {
  const Settings::Cluster& cluster = settings.cluster;
  if (!cluster.is_set()) return findings.push_back({"cluster", skipped, "none is configured"});
  RoundTrip trip;
  const Status joined = trip.start(as_admin_client(settings));
  const std::string credential = cluster.credential.value_or("this user's own, for one host");
  if (joined.code() == Code::invalid_config || joined.code() == Code::bad_credential) {
    return findings.push_back(
        {"credential", failed, joined.message(),
         "give every node the same file from `kvactor keygen`, as cluster.credential"});
  }
  if (joined.code() == Code::unreachable) {
    findings.push_back(
        {"credential", skipped, credential + ": it can be read, but no leader has checked it"});
    const bool would_lead = !cluster.has_address() || (cluster.listen && !cluster.leader);
    return findings.push_back(
        would_lead
            ? Finding{"leader", warning, joined.message() + "; the first node to start will lead",
                      "if one is running, give it the same cluster table and user"}
            : Finding{"leader", failed, joined.message(),
                      "start the leader (`kvactor serve --listen`), and check its address and the "
                      "firewall"});
  }
  findings.push_back({"credential", ok, credential});
  if (!joined) {
    return findings.push_back(
        {"leader", failed, joined.message(), "use the leader's cluster.name and release"});
  }
  findings.push_back({"leader", ok, "it has admitted this host"});
  const Findings links = check_links(trip.node());
  findings.insert(findings.end(), links.begin(), links.end());
  // A removal would wait for the node that is out of reach.
  if (std::ranges::count(links, failed, &Finding::verdict) != 0) {
    return findings.push_back({"cluster", skipped, "a link has failed"});
  }
  findings.push_back(through_cluster(trip));
}

Findings examine(const Config& config) {
  const Result<Settings> settings = config::resolve(config);
  if (!settings)
    return {{"configuration", failed, settings.message(),
             "correct it; `kvactor config` shows the result"}};
  Findings findings;
  for (const std::string& message : settings->warnings) {
    findings.push_back({"configuration", warning, message, "remove it, or correct its name"});
  }
  if (findings.empty()) findings.push_back({"configuration", ok, "it is valid"});

  Warnings warnings;
  findings.push_back(check_memory(*settings));
  findings.push_back(check_io_uring(*settings));
  if (!settings->disk.is_set()) findings.push_back({"disk", skipped, "disk.path is not set"});
  for (const std::string& path : settings->disk.paths) check_disk(*settings, path, findings);
  findings.push_back(check_store(*settings));
  check_cuda(*settings, warnings, findings);
  findings.push_back(check_ucx(*settings));
  check_cluster(*settings, findings);
  return findings;
}

const char* name_of(Finding::Verdict verdict) {
  constexpr std::array names{"ok", "skipped", "warning", "failed"};
  return names.at(static_cast<std::size_t>(verdict));
}

}  // namespace

int run_doctor(const Config& config, bool json) {
  const Findings findings = examine(config);
  const bool has_passed =
      std::ranges::count(findings, Finding::Verdict::failed, &Finding::verdict) == 0;
  app::Json checks = app::Json::array();
  std::vector<app::Cells> lines;
  for (const auto& [check, verdict, detail, remedy] : findings) {
    const std::string shown = core::printable(detail);
    checks.push_back(
        {{"name", check}, {"verdict", name_of(verdict)}, {"detail", shown}, {"remedy", remedy}});
    lines.push_back({check, name_of(verdict), shown});
    if (!remedy.empty()) lines.push_back({"", "", "-> " + remedy});
  }
  fmt::print("{}", json ? app::json_line({{"ok", has_passed}, {"checks", checks}})
                        : app::table("<<<", lines));
  if (has_passed) return 0;
  return findings.front().verdict == Finding::Verdict::failed ? 2 : 1;
}

}  // namespace kvactor::cli
