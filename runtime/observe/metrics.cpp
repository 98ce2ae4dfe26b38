#include "runtime/observe/metrics.hpp"

#include <array>
#include <iterator>
#include <map>

#include <fmt/format.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "core/pool/geometry.hpp"
#include "runtime/observe/quoted_text.hpp"

namespace kvactor::detail {
namespace {

using LabelList = std::vector<std::pair<std::string_view, std::string>>;

/// A model's name is cut short, because every sample of its cache repeats it.
constexpr std::size_t max_label_bytes = 128;

struct Family {
  std::string_view name;
  std::string_view help;
};

/// Those that end in `_total` are counters, and `_seconds` is a histogram. The rest are gauges.
constexpr std::array families{
    Family{"node_info", "The node's host, process and role."},
    Family{"operations_total",
           "Operations by their code: sdk_timeout for timeouts, overloaded for refusals."},
    Family{"operation_seconds", "From an operation's call to its completion."},
    Family{"blocks_total",
           "Blocks of operations by their code: hits, misses, and why one was not stored."},
    Family{"match_misses_total", "Blocks that matches did not find, by reason."},
    Family{"hit_blocks_total", "Blocks that were loaded, by the tier that had them."},
    Family{"peer_hit_blocks_total", "Blocks that were loaded from peers, by the holder's tier."},
    Family{"copied_bytes_total", "Bytes copied to and from callers' buffers."},
    Family{"queued_operations", "Operations that are running, or waiting for a credit."},
    Family{"queued_bytes", "What the running operations copy."},
    Family{"caches", "Caches that are open, for this node's callers or for other nodes."},
    Family{"capacity_bytes", "What a tier can hold."},
    Family{"used_bytes", "What a tier holds, gaps included."},
    Family{"pool_parts", "Parts that have slots in the pool."},
    Family{"retained_bytes", "The room that retained parts take in the pool."},
    Family{"pool_evictions_total", "Parts evicted from the pool. The disk may still have them."},
    Family{"lost_parts_total",
           "Parts that have left the last tier of this node, other than by remove or reset."},
    Family{"checksum_failures_total",
           "Parts from disk, from the store and from other hosts that were damaged."},
    Family{"disks", "Folders of disk.path that are in use, and that are away."},
    Family{"disk_bytes_total", "Bytes that the disk tier has read and written."},
    Family{"disk_errors_total", "Calls of the disk tier that failed."},
    Family{"disk_rewritten_parts_total", "Parts that a full disk has copied, to keep them."},
    Family{"spills_total", "Parts on their way to disk, by what became of them."},
    Family{"spills_waiting", "Parts that are in line for the disk."},
    Family{"store_usable", "1 while the store answers, and the node knows its removals."},
    Family{"store_parts", "Parts of open caches that the node knows to be in the store."},
    Family{"store_bytes_total", "Bytes that the node has read from and written to the store."},
    Family{"store_requests_total", "Requests to the store, without their retries."},
    Family{"store_errors_total", "Requests to the store that failed after their retries."},
    Family{"uploads_total", "Parts on their way to the store, by what became of them."},
    Family{"uploads_waiting", "Parts that are in line for the store."},
    Family{"peers", "Other nodes of the cluster, as this one last heard."},
    Family{"has_leader", "1 while the node has joined its cluster's leader."},
    Family{"moved_parts_total", "Parts that a node with free room has adopted from a full one."},
    Family{"peer_bytes_total",
           "Bytes read from neighbours' pools, and received from and sent to other hosts."},
};

class Samples {
 public:
  explicit Samples(pb::NodeMetrics& node) : node_(node) {}

  void add(std::string_view family, const LabelList& labels, double value,
           std::string_view suffix = {}) {
    pb::Sample& sample = *node_.add_samples();
    sample.set_family(std::string(family));
    sample.set_suffix(std::string(suffix));
    sample.set_value(value);
    for (const auto& [name, text] : labels) {
      pb::Sample::Label& label = *sample.add_labels();
      label.set_name(std::string(name));
      label.set_value(text);
    }
  }
  void count(std::string_view family, const LabelList& labels, std::uint64_t value) {
    add(family, labels, static_cast<double>(value));
  }
  /// A sample for each value of one label.
  void count_by(std::string_view family, std::string_view label,
                std::initializer_list<std::pair<const char*, std::uint64_t>> values,
                const LabelList& others = {}) {
    for (const auto& [text, value] : values) {
      LabelList labels = others;
      labels.emplace_back(label, text);
      count(family, labels, value);
    }
  }

 private:
  pb::NodeMetrics& node_;
};

std::string kind_name(std::size_t kind) {
  return std::string(to_string(static_cast<OperationKind>(kind)));
}

void add_latencies(Samples& samples, std::size_t kind, const core::Latencies& latencies) {
  std::array<std::uint64_t, core::Latencies::bounds.size() + 1> within{};
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < within.size(); ++i) within[i] = total += latencies.buckets[i].get();
  if (total == 0) return;
  const LabelList labels{{"operation", kind_name(kind)}};
  for (std::size_t i = 0; i < within.size(); ++i) {
    const std::string bound =
        i + 1 == within.size()
            ? "+Inf"
            : fmt::format("{}", std::chrono::duration<double>(core::Latencies::bounds[i]).count());
    samples.add("operation_seconds", {labels.front(), {"le", bound}},
                static_cast<double>(within[i]), "_bucket");
  }
  samples.add("operation_seconds", labels, static_cast<double>(latencies.sum_ns.get()) / 1e9,
              "_sum");
  samples.add("operation_seconds", labels, static_cast<double>(total), "_count");
}

void add_codes(Samples& samples, std::string_view family, LabelList labels, std::size_t kind,
               const core::CodeCounts& counts) {
  const auto operation = static_cast<OperationKind>(kind);
  const bool is_common = operation == OperationKind::match || operation == OperationKind::load ||
                         operation == OperationKind::save;
  labels.emplace_back("operation", kind_name(kind));
  labels.emplace_back("code", "");
  for (std::size_t slot = 0; slot < core::CodeCounts::slots; ++slot) {
    const Code code = core::CodeCounts::code_at(slot);
    // A series that starts at 0 lets an alert see its first event.
    const bool is_watched =
        code == Code::ok || code == Code::sdk_timeout || code == Code::overloaded;
    if (counts.at(slot) == 0 && !(is_common && is_watched)) continue;
    labels.back().second = to_string(code);
    samples.count(family, labels, counts.at(slot));
  }
}

void add_cache(Samples& samples, const core::Counters::NamedCache& cache) {
  const LabelList labels{{"cache", cache.model.substr(0, max_label_bytes)},
                         {"cache_id", fmt::format("{:016x}", cache.identity.high)}};
  const core::CacheCounts& counts = *cache.counts;
  for (std::size_t kind = 0; kind < core::operation_kinds; ++kind) {
    add_codes(samples, "operations_total", labels, kind, counts.operations[kind]);
    add_codes(samples, "blocks_total", labels, kind, counts.blocks[kind]);
  }
  samples.count_by("match_misses_total", "reason",
                   {{"absent", counts.absent.get()},
                    {"behind_a_miss", counts.behind_a_miss.get()},
                    {"no_leader", counts.no_leader.get()},
                    {"outside_window", counts.outside_window.get()}},
                   labels);
}

void add_store(Samples& samples, const config::Settings::Store& store, core::Counters& now) {
  const LabelList tier{{"tier", "store"}};
  if (store.size_bytes) samples.count("capacity_bytes", tier, *store.size_bytes);
  samples.count("used_bytes", tier, now.store_used_bytes.get());
  samples.count("checksum_failures_total", tier, now.store_checksum_failures.get());
  samples.count("store_usable", {}, now.is_store_usable ? 1 : 0);
  samples.count("store_parts", {}, now.store_parts.get());
  samples.count_by(
      "store_bytes_total", "direction",
      {{"read", now.store_read_bytes.get()}, {"written", now.store_written_bytes.get()}});
  samples.count("store_requests_total", {}, now.store_requests.get());
  samples.count("store_errors_total", {}, now.store_errors.get());
  samples.count_by("uploads_total", "result",
                   {{"written", now.uploads_written.get()},
                    {"failed", now.uploads_failed.get()},
                    {"dropped", now.uploads_dropped.get()}});
  samples.count("uploads_waiting", {}, now.uploads_waiting.get());
}

void add_tiers(Samples& samples, const config::Settings& settings, core::Counters& now) {
  const std::uint64_t pool_bytes = settings.memory.size_bytes;
  samples.count_by("hit_blocks_total", "tier",
                   {{"memory", now.memory_hits.get()},
                    {"disk", now.disk_hits.get()},
                    {"peer", now.peer_hits.get()},
                    {"store", now.store_hits.get()}});
  samples.count_by("capacity_bytes", "tier",
                   {{"memory", pool_bytes == 0 ? 0 : core::Geometry(pool_bytes).data_bytes()},
                    {"disk", settings.disk.total_bytes()}});
  samples.count_by("used_bytes", "tier",
                   {{"memory", pool_bytes == 0 ? 0 : now.pool_used_bytes.get()},
                    {"disk", now.disk_used_bytes.get()}});
  samples.count("pool_parts", {}, now.pool_parts.get());
  samples.count("retained_bytes", {}, now.retained_bytes.get());
  samples.count("pool_evictions_total", {}, now.pool_evictions.get());
  samples.count("lost_parts_total", {}, now.lost_parts.get());
  samples.count_by(
      "checksum_failures_total", "tier",
      {{"disk", now.checksum_failures.get()}, {"peer", now.damaged_transmissions.get()}});
  if (settings.disk.is_set()) {
    samples.count_by(
        "disk_bytes_total", "direction",
        {{"read", now.disk_read_bytes.get()}, {"written", now.disk_written_bytes.get()}});
    const std::uint64_t in_use = now.disks_in_use.get();
    samples.count_by("disks", "state",
                     {{"in_use", in_use}, {"away", settings.disk.paths.size() - in_use}});
    samples.count("disk_errors_total", {}, now.disk_errors.get());
    samples.count_by("spills_total", "result",
                     {{"written", now.spills_written.get()},
                      {"failed", now.spills_failed.get()},
                      {"dropped", now.spills_dropped.get()},
                      {"declined", now.spills_declined.get()}});
    samples.count("disk_rewritten_parts_total", {}, now.parts_rewritten.get());
    samples.count("spills_waiting", {}, now.spills_waiting.get());
  }
  if (!settings.cluster.is_set()) return;
  samples.count_by("peer_hit_blocks_total", "tier",
                   {{"memory", now.peer_memory_hits()}, {"disk", now.peer_disk_hits.get()}});
  samples.count("peers", {}, std::max<std::uint64_t>(now.nodes.get(), 1) - 1);
  samples.count("has_leader", {}, now.has_leader ? 1 : 0);
  samples.count_by("moved_parts_total", "direction",
                   {{"in", now.moved_in_parts.get()}, {"out", now.moved_out_parts.get()}});
  samples.count_by("peer_bytes_total", "direction",
                   {{"mapped", now.mapped_bytes.get()},
                    {"received", now.received_bytes.get()},
                    {"sent", now.sent_bytes.get()}});
}

/// Names that come from another node are printed only if they cannot break the text format.
bool is_name(std::string_view text) {
  return std::ranges::all_of(text,
                             [](char each) { return each == '_' || (each >= 'a' && each <= 'z'); });
}

void print(std::string& text, const pb::Sample& sample, const std::string& node) {
  if (!is_name(sample.suffix())) return;
  std::string labels = node.empty() ? "" : fmt::format(R"(,node_id="{}")", node);
  for (const pb::Sample::Label& label : sample.labels()) {
    if (label.name().empty() || !is_name(label.name())) return;
    labels += fmt::format(",{}={}", label.name(), quoted_text(label.value()));
  }
  if (!labels.empty()) labels = '{' + labels.substr(1) + '}';
  fmt::format_to(std::back_inserter(text), "kvactor_{}{}{} {}\n", sample.family(), sample.suffix(),
                 labels, sample.value());
}

}  // namespace

pb::NodeMetrics read_metrics(std::uint64_t node, const config::Settings& settings,
                             core::Counters& counters, const Gate::Usage& queue) {
  pb::NodeMetrics metrics;
  metrics.set_node(node);
  Samples samples(metrics);
  const char* role = counters.is_leader ? "leader" : "follower";
  samples.count("node_info",
                {{"host", backends::net::host_name()},
                 {"pid", std::to_string(getpid())},
                 {"role", settings.cluster.is_set() ? role : "alone"}},
                1);
  for (const auto& cache : counters.named_caches()) add_cache(samples, cache);
  for (std::size_t kind = 0; kind < core::operation_kinds; ++kind) {
    add_latencies(samples, kind, counters.latencies[kind]);
  }
  samples.count_by("copied_bytes_total", "direction",
                   {{"load", counters.loaded_bytes.get()}, {"save", counters.saved_bytes.get()}});
  samples.count_by("queued_operations", "state",
                   {{"running", queue.operations}, {"waiting", queue.waiting}});
  samples.count("queued_bytes", {}, queue.bytes);
  samples.count("caches", {}, counters.caches.get());
  add_tiers(samples, settings, counters);
  if (settings.store.url) add_store(samples, settings.store, counters);
  return metrics;
}

std::string prometheus_text(const pb::Metrics& metrics, bool names_nodes) {
  std::map<std::string, std::string, std::less<>> printed;
  for (const pb::NodeMetrics& node : metrics.nodes()) {
    const std::string name = names_nodes ? node_name(node.node()) : "";
    for (const pb::Sample& sample : node.samples()) print(printed[sample.family()], sample, name);
  }
  std::string text;
  for (const auto& [name, help] : families) {
    const auto samples = printed.find(name);
    if (samples == printed.end()) continue;
    const char* type = name.ends_with("_total") ? "counter" : "gauge";
    fmt::format_to(std::back_inserter(text), "# HELP kvactor_{0} {1}\n# TYPE kvactor_{0} {2}\n{3}",
                   name, help, name.ends_with("_seconds") ? "histogram" : type, samples->second);
  }
  return text;
}

std::string node_name(std::uint64_t node) {
  return fmt::format("{:016x}", node);
}

}  // namespace kvactor::detail
