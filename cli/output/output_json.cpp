#include <nlohmann/json.hpp>

#include "cli/output/output.hpp"

namespace kvactor::cli {
namespace {

using Json = nlohmann::ordered_json;

Json calls_json(const CallStats& calls) {
  return {{"calls", calls.seconds.size()},
          {"seconds", bench::sum(calls.seconds)},
          {"copied_bytes", calls.copied_bytes},
          {"p50_us", bench::quantile(calls.seconds, 0.5) * 1e6},
          {"p90_us", bench::quantile(calls.seconds, 0.9) * 1e6},
          {"p99_us", bench::quantile(calls.seconds, 0.99) * 1e6}};
}

Json row_json(const bench::Row& row) {
  Json json{{"name", row.name},
            {"unit", row.unit},
            {"value", row.value},
            {"baseline", row.baseline},
            {"baseline_value", row.baseline_value},
            {"ratio", row.ratio}};
  if (row.spread) {
    json["spread"] = {row.spread->low, row.spread->high};
    json["pairs"] = row.spread->pairs;
  }
  if (row.target) json["target"] = *row.target;
  return json;
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// A path may be any bytes.
std::string line_with_paths(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string ready_json(const Ready& ready, const config::Settings& settings) {
  const config::Settings::Disk& disk = settings.disk;
  return line_with_paths({{"role", ready.role},
                          {"name", or_null(settings.cluster.name)},
                          {"listen", or_null(settings.cluster.listen)},
                          {"leader", or_null(settings.cluster.leader)},
                          {"etcd", or_null(settings.cluster.etcd)},
                          {"memory_bytes", settings.memory.size_bytes},
                          {"disk", or_null(disk.path)},
                          {"disk_bytes", disk.size_bytes.value_or(0)},
                          {"http", or_null(ready.http)},
                          {"file_storage", or_null(ready.file_storage)},
                          {"file_storage_bytes", ready.file_storage_bytes}});
}

std::string keygen_json(const std::string& path) {
  return line_with_paths({{"credential", path}});
}

std::string replay_json(const ReplayStats& stats) {
  const Json json{{"requests", stats.requests},
                  {"blocks", stats.blocks},
                  {"hit_blocks", stats.hit_blocks},
                  {"hit_ratio", stats.hit_ratio()},
                  {"hits",
                   {{"memory", stats.hit_blocks - stats.disk_hit_blocks - stats.peer_hit_blocks},
                    {"disk", stats.disk_hit_blocks},
                    {"peer", stats.peer_hit_blocks}}},
                  {"wrong_blocks", stats.wrong_blocks},
                  {"no_space_blocks", stats.no_space_blocks},
                  {"spills",
                   {{"written", stats.disk.spills_written},
                    {"dropped", stats.disk.spills_dropped},
                    {"failed", stats.disk.spills_failed}}},
                  {"seconds", stats.seconds},
                  {"match", calls_json(stats.matches)},
                  {"load", calls_json(stats.loads)},
                  {"save", calls_json(stats.saves)}};
  return json.dump() + "\n";
}

std::string sweep_json(const Sweep& sweep) {
  Json json{{"requests", sweep.requests},
            {"blocks", sweep.blocks},
            {"distinct_blocks", sweep.distinct_blocks},
            {"block_bytes", sweep.block_bytes},
            {"unlimited_hit_ratio", sweep.ratio(sweep.possible_hits())},
            {"rows", Json::array()}};
  for (std::size_t i = 0; i < sweep.capacities_blocks.size(); ++i) {
    const std::uint64_t blocks = sweep.capacities_blocks[i];
    Json row{{"capacity_blocks", blocks}, {"capacity_bytes", blocks * sweep.block_bytes}};
    for (const Sweep::Curve& curve : sweep.curves) {
      row["hit_blocks"][curve.name] = curve.hit_blocks[i];
      row["hit_ratio"][curve.name] = sweep.ratio(curve.hit_blocks[i]);
    }
    json["rows"].push_back(row);
  }
  return json.dump() + "\n";
}

std::string bench_json(std::string_view name, double scale, std::span<const bench::Row> rows) {
  Json json{{"benchmark", name}, {"scale", scale}, {"rows", Json::array()}};
  for (const bench::Row& row : rows) json["rows"].push_back(row_json(row));
  return json.dump() + "\n";
}

}  // namespace kvactor::cli
