#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "core/disk/io/file_tasks.hpp"
#include "core/disk/io/health.hpp"
#include "core/disk/io/queue.hpp"
#include "core/observe/counters.hpp"

namespace kvactor::core::disk {

/// A node's disk, and where its figures and warnings go.
struct Devices {
  std::shared_ptr<Folder> folder;
  std::shared_ptr<Queue> queue;
  std::shared_ptr<Counters> counters;
  std::function<void(const std::string&)> warn;
};

/// One disk's end of its queue. It knows what is in flight, and reports what has failed.
class Io {
 public:
  Io(Devices devices, std::shared_ptr<Completions> completions, std::function<Time()> now)
      : devices_(std::move(devices)), completions_(std::move(completions)), now_(std::move(now)) {}

  [[nodiscard]] Time now() const { return now_(); }
  [[nodiscard]] Health& health() { return health_; }
  [[nodiscard]] Counters& counters() const { return *devices_.counters; }
  [[nodiscard]] bool has_task() const { return task_ != nullptr; }

  void submit(std::shared_ptr<PartIo> io);
  /// Requires that no task is in flight, since tasks change files.
  void submit(FileTask::Work work);
  /// Each returns whether the work was this disk's, and then it is no longer in flight.
  /// See `Health::io_ended` for `had_company`.
  bool take(const PartIo& io, bool had_company);
  bool take(const FileTask& task);

  /// Counts a failure, and warns of the first with each error number.
  void report(const char* action, Errno error);
  /// Counts a record whose checksum is wrong, and warns of the first.
  void report_damage() const;

 private:
  Devices devices_;
  std::shared_ptr<Completions> completions_;
  std::function<Time()> now_;
  Health health_;
  const FileTask* task_ = nullptr;
  absl::flat_hash_set<const PartIo*> ios_;
  std::set<Errno> reported_;
};

bool is_out_of_space(Errno error);

}  // namespace kvactor::core::disk
