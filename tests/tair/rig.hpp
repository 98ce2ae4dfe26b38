#pragma once

// A manager for Tair's clients to talk to, and the steps that every engine takes with them.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kv_cache_manager/client/include/meta_client.h"
#include "kv_cache_manager/client/include/transfer_client.h"
#include "tests/cli/program.hpp"
#include "tests/support/etcd.hpp"
#include "tests/support/eventually.hpp"

namespace kvactor::test {

using namespace kv_cache_manager;
using Int64s = std::vector<std::int64_t>;
using Strings = std::vector<std::string>;
using Flags = BlockMaskVector;
using Offset = BlockMaskOffset;

inline constexpr std::size_t spec_bytes = 1024;
inline constexpr std::int64_t ample_seconds = 600;

/// A client's configuration: each key, with its value as JSON.
struct Setup {
  std::map<std::string, std::string> fields;

  /// An empty value leaves the key out.
  [[nodiscard]] Setup with(const std::string& key, const std::string& value) const;
  [[nodiscard]] std::string json() const;
};

/// A new embedded instance with blocks of 4 tokens, the specs tp0 and tp1, and ample timeouts.
Setup new_setup();

/// An environment variable of this process, for as long as this lives.
class Variable {
 public:
  Variable(const char* name, const std::string& value);
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable();

 private:
  const char* name_;
};

/// `kvactor serve` with --listen and --http, and a cluster folder in the program's. Its ports stay
/// taken while it is stopped.
class Node {
 public:
  /// Returns when it is ready.
  Node(const Program& program, Strings arguments);

  void start();
  Outcome stop(int signal);

  [[nodiscard]] std::string ready_line() const { return process_->running.first_line(); }
  [[nodiscard]] const std::string& address() const { return listen_.address(); }
  [[nodiscard]] const std::string& http() const { return http_.address(); }

 private:
  struct Process {
    Process(const Program& program, const Strings& arguments) : running(program.start(arguments)) {}
    Running running;
  };

  const Program& program_;
  Strings arguments_;
  LoopbackPort listen_;
  LoopbackPort http_;
  std::unique_ptr<Process> process_;
};

/// A scratch folder and ample timeouts, for this process and for the programs that it runs. Only
/// one may live at a time.
class Host {
 public:
  Host();

  Program program;

 private:
  std::vector<std::unique_ptr<Variable>> variables_;
};

enum class Way : std::uint8_t { embedded, node, http, files };
std::string name_of(Way way);

/// Every way but `embedded` has a node, which gets `arguments`. A pool has 64 MiB.
class Rig : public Host {
 public:
  explicit Rig(Way way, Strings arguments = {});

  /// `new_setup`, with this manager's address.
  [[nodiscard]] Setup setup() const;
  /// Null if it cannot register.
  [[nodiscard]] std::unique_ptr<MetaClient> scheduler(const Setup& setup) const;
  [[nodiscard]] Node& node() const { return *node_; }
  /// The file storage.
  [[nodiscard]] std::filesystem::path root() const { return program.folder() / "a" / "b" / "kv"; }

 private:
  Way way_;
  std::unique_ptr<Variable> variable_;
  std::unique_ptr<Node> node_;
};

std::unique_ptr<TransferClient> new_worker(const Setup& setup, const std::string& storage_configs,
                                           const std::string& spec = "tp0");

/// A scheduler, and the worker of tp0. The steps throw if a call that they rely on fails.
struct Engine {
  Engine(const Rig& rig, const Setup& setup);
  explicit Engine(const Rig& rig) : Engine(rig, rig.setup()) {}

  /// Saves tp0 of new keys, finishes their write, and returns the URIs.
  UriStrVec put(const Int64s& keys, const Strings& blocks) const;
  /// The bytes of tp0 of the longest known prefix.
  [[nodiscard]] Strings get(const Int64s& keys, std::size_t size_bytes = spec_bytes) const;

  std::unique_ptr<MetaClient> meta;
  std::unique_ptr<TransferClient> worker;
};

WriteLocation start_write(MetaClient& meta, const Int64s& keys, const Strings& groups = {});
void finish_write(MetaClient& meta, const WriteLocation& write);
/// Makes hits of new keys, without any data.
Locations publish(MetaClient& meta, const Int64s& keys);
Locations prefix_of(MetaClient& meta, const Int64s& keys);
UriStrVec uris_of(const Locations& locations, const std::string& spec = "tp0");
Int64s keys_up_to(std::int64_t last);

/// Bytes that are never zero, and differ with the seed and the place.
std::string pattern(std::int64_t seed, std::size_t size_bytes = spec_bytes);
Iov iov_of(std::string& bytes, std::size_t offset_bytes, std::size_t size_bytes);
BlockBuffers buffers_of(Strings& blocks);
ClientErrorCode save(TransferClient& worker, const UriStrVec& uris, Strings blocks);
ClientErrorCode load_code(TransferClient& worker, const UriStrVec& uris);
/// Throws if it fails.
Strings load(TransferClient& worker, const UriStrVec& uris, std::size_t size_bytes = spec_bytes);

/// Without the 16 hex digits after the key in each file's URI.
std::string without_suffixes(std::string text);
/// Makes the folders too.
void write_file(const std::filesystem::path& path, const std::string& bytes);
/// A `storage_configs` with one file storage, disk0.
std::string file_storage_at(const std::filesystem::path& root);

}  // namespace kvactor::test
