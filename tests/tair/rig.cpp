#include "tests/tair/rig.hpp"

#include <numeric>

#include "tests/tair/http_client.hpp"

namespace kvactor::test {
namespace {

void expect_ok(ClientErrorCode code, const std::string& call) {
  if (code != ER_OK) throw std::runtime_error(call + " gave " + std::to_string(code));
}

std::string cluster_folder(const Program& program) {
  return program.folder() / "meet";
}

void clear_users_variables() {
  Strings names;
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string_view variable = *each;
    if (variable.starts_with("KVACTOR_"))
      names.emplace_back(variable.substr(0, variable.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

}  // namespace

Setup Setup::with(const std::string& key, const std::string& value) const {
  Setup changed = *this;
  changed.fields[key] = value;
  if (value.empty()) changed.fields.erase(key);
  return changed;
}

std::string Setup::json() const {
  std::string text = "{";
  for (const auto& [key, value] : fields) {
    text.append(text.size() == 1 ? "" : ",").append(json_string(key)).append(":").append(value);
  }
  return text + "}";
}

Setup new_setup() {
  static int instances = 0;
  return {{
      {"instance_group", R"("default")"},
      {"instance_id", json_string("instance" + std::to_string(++instances))},
      {"block_size", "4"},
      {"location_spec_infos", R"({"tp0":1024,"tp1":1024})"},
      {"address", R"(["embedded"])"},
      {"meta_channel_config", R"({"connection_timeout":30000,"call_timeout":30000})"},
      {"model_deployment", R"({"model_name":"toy","dtype":"bf16","tp_size":2})"},
      {"sdk_config", R"({"timeout_config":{"put_timeout_ms":60000,"get_timeout_ms":60000}})"},
  }};
}

Variable::Variable(const char* name, const std::string& value) : name_(name) {
  setenv(name, value.c_str(), 1);
}

Variable::~Variable() {
  unsetenv(name_);
}

Node::Node(const Program& program, Strings arguments)
    : program_(program), arguments_(std::move(arguments)) {
  const int yes = 1;
  for (const LoopbackPort* port : {&listen_, &http_}) {
    setsockopt(port->descriptor(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  }
  const std::string config =
      program.file("node.toml", "[cluster]\nfolder = '" + cluster_folder(program) + "'\n");
  arguments_.insert(arguments_.begin(), {"serve", "--config", config, "--memory", "64MiB",
                                         "--listen", address(), "--http", http()});
  start();
}

void Node::start() {
  process_ = std::make_unique<Process>(program_, arguments_);
  (void)ready_line();
}

Outcome Node::stop(int signal) {
  return process_->running.stop(signal);
}

Host::Host() {
  clear_users_variables();
  const auto set = [&](const char* name, const std::string& value) {
    variables_.push_back(std::make_unique<Variable>(name, value));
    program.add_variable(std::string(name) + "=" + value);
  };
  for (const char* name : {"KVACTOR_TIMEOUTS_PEER", "KVACTOR_TIMEOUTS_MATCH",
                           "KVACTOR_TIMEOUTS_LOAD", "KVACTOR_TIMEOUTS_SAVE"}) {
    set(name, "30s");
  }
  program.add_variable("KVACTOR_TIMEOUTS_JOIN=30s");
}

std::string name_of(Way way) {
  return Strings{"embedded", "node", "http", "files"}.at(static_cast<std::size_t>(way));
}

Rig::Rig(Way way, Strings arguments) : way_(way) {
  if (way == Way::embedded) {
    variable_ = std::make_unique<Variable>("KVACTOR_MEMORY_SIZE", "64MiB");
    return;
  }
  variable_ = std::make_unique<Variable>("KVACTOR_CLUSTER_FOLDER", cluster_folder(program));
  if (way == Way::files) arguments.insert(arguments.end(), {"--file-storage", root()});
  node_ = std::make_unique<Node>(program, std::move(arguments));
}

Setup Rig::setup() const {
  return node_ ? new_setup().with("address", "[" + json_string(node_->address()) + "]")
               : new_setup();
}

std::unique_ptr<MetaClient> Rig::scheduler(const Setup& setup) const {
  return way_ == Way::http
             ? scheduler_over_http(node_->http(), setup.json())
             : MetaClient::Create(setup.json(), {RoleType::SCHEDULER, nullptr, "", ""});
}

std::unique_ptr<TransferClient> new_worker(const Setup& setup, const std::string& storage_configs,
                                           const std::string& spec) {
  auto worker = TransferClient::Create(setup.with("address", "").json(),
                                       {RoleType::WORKER, nullptr, spec, storage_configs});
  if (!worker) throw std::runtime_error("there is no worker for " + storage_configs);
  return worker;
}

Engine::Engine(const Rig& rig, const Setup& setup) : meta(rig.scheduler(setup)) {
  if (!meta) throw std::runtime_error("there is no scheduler for " + setup.json());
  worker = new_worker(setup, meta->GetStorageConfig());
}

UriStrVec Engine::put(const Int64s& keys, const Strings& blocks) const {
  const WriteLocation write = start_write(*meta, keys);
  expect_ok(save(*worker, uris_of(write.locations), blocks), "SaveKvCaches");
  finish_write(*meta, write);
  return uris_of(write.locations);
}

Strings Engine::get(const Int64s& keys, std::size_t size_bytes) const {
  const UriStrVec uris = uris_of(prefix_of(*meta, keys));
  return uris.empty() ? Strings() : load(*worker, uris, size_bytes);
}

WriteLocation start_write(MetaClient& meta, const Int64s& keys, const Strings& groups) {
  const auto started = meta.StartWrite("trace", keys, {}, groups, ample_seconds);
  expect_ok(started.first, "StartWrite");
  return started.second;
}

void finish_write(MetaClient& meta, const WriteLocation& write) {
  expect_ok(meta.FinishWrite("trace", write.write_session_id, write.locations.size(), {}),
            "FinishWrite");
}

Locations publish(MetaClient& meta, const Int64s& keys) {
  const WriteLocation write = start_write(meta, keys);
  finish_write(meta, write);
  return write.locations;
}

Locations prefix_of(MetaClient& meta, const Int64s& keys) {
  const auto found = meta.MatchLocation("trace", QueryType::QT_PREFIX_MATCH, keys, {}, {}, 0, {});
  expect_ok(found.first, "MatchLocation");
  return found.second;
}

UriStrVec uris_of(const Locations& locations, const std::string& spec) {
  UriStrVec uris;
  for (const Location& location : locations) {
    for (const LocationSpecUnit& unit : location) {
      if (unit.spec_name == spec) uris.push_back(unit.uri);
    }
  }
  return uris;
}

Int64s keys_up_to(std::int64_t last) {
  Int64s keys(static_cast<std::size_t>(last));
  std::iota(keys.begin(), keys.end(), 1);
  return keys;
}

std::string pattern(std::int64_t seed, std::size_t size_bytes) {
  std::string bytes = std::to_string(seed) + ":";
  for (int place = 0; place < 89; ++place) bytes += static_cast<char>('!' + (seed + place) % 89);
  while (bytes.size() < size_bytes) bytes += bytes;
  return bytes.substr(0, size_bytes);
}

Iov iov_of(std::string& bytes, std::size_t offset_bytes, std::size_t size_bytes) {
  return {MemoryType::CPU, bytes.data() + offset_bytes, size_bytes, false};
}

BlockBuffers buffers_of(Strings& blocks) {
  BlockBuffers buffers;
  for (std::string& block : blocks) buffers.push_back({{iov_of(block, 0, block.size())}});
  return buffers;
}

ClientErrorCode save(TransferClient& worker, const UriStrVec& uris, Strings blocks) {
  const auto saved = worker.SaveKvCaches(uris, buffers_of(blocks));
  if (saved.second != (saved.first == ER_OK ? uris : UriStrVec())) {
    throw std::runtime_error("a save must return its URIs in order, or none if it fails");
  }
  return saved.first;
}

ClientErrorCode load_code(TransferClient& worker, const UriStrVec& uris) {
  Strings blocks(uris.size(), std::string(spec_bytes, '.'));
  return worker.LoadKvCaches(uris, buffers_of(blocks));
}

Strings load(TransferClient& worker, const UriStrVec& uris, std::size_t size_bytes) {
  Strings blocks(uris.size(), std::string(size_bytes, '.'));
  expect_ok(worker.LoadKvCaches(uris, buffers_of(blocks)), "LoadKvCaches");
  return blocks;
}

std::string without_suffixes(std::string text) {
  constexpr std::size_t suffix_bytes = 17;
  for (std::size_t at = 0; (at = text.find("?size=", at)) != std::string::npos; ++at) {
    if (text.at(at - suffix_bytes) == '_') text.erase(at -= suffix_bytes, suffix_bytes);
  }
  return text;
}

void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string file_storage_at(const std::filesystem::path& root) {
  return R"([{"type":"file","global_unique_name":"disk0","storage_spec":{"root_path":)" +
         json_string(root / "") + "}}]";
}

}  // namespace kvactor::test
