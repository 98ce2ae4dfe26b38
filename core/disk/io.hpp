#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "core/disk/file_tasks.hpp"
#include "core/disk/queue.hpp"
#include "core/observe/counters.hpp"

namespace kvactor::core::disk {

/// A node's disk, and where its figures and warnings go.
struct Devices {
  std::shared_ptr<Folder> folder;
  std::shared_ptr<Queue> queue;
  std::shared_ptr<Counters> counters;
  std::function<void(const std::string&)> warn;
};

/// The tier's end of its queue. It knows whether a task is in flight, and reports what has failed.
class Io {
 public:
  Io(Devices devices, std::shared_ptr<Completions> completions)
      : devices_(std::move(devices)), completions_(std::move(completions)) {}

  [[nodiscard]] Counters& counters() const { return *devices_.counters; }
  [[nodiscard]] bool has_task() const { return has_task_; }

  void submit(std::shared_ptr<PartIo> io) { devices_.queue->submit(std::move(io), completions_); }
  /// Requires that no task is in flight, since tasks change files.
  void submit(FileTask::Work work);
  void task_finished() { has_task_ = false; }

  /// Counts a failure, and warns of the first with each error number.
  void report(const char* action, Errno error);
  /// Counts a record whose checksum is wrong, and warns of the first.
  void report_damage() const;

 private:
  Devices devices_;
  std::shared_ptr<Completions> completions_;
  bool has_task_ = false;
  std::set<Errno> reported_;
};

bool is_out_of_space(Errno error);

}  // namespace kvactor::core::disk
