#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "core/disk/device.hpp"
#include "core/observe/counters.hpp"

namespace kvactor::core::disk {

/// How often the tier tries a write before it gives up.
inline constexpr int attempts = 3;

/// A node's disk, and whom to tell about it.
struct Devices {
  std::shared_ptr<Folder> folder;
  std::shared_ptr<Queue> queue;
  std::shared_ptr<Counters> counters;
  std::function<void(const std::string&)> warn;
};

/// Hands the tier's work to the queue, and brings each ending back to the tier's own thread.
class Io {
 public:
  /// Has a function called on the tier's thread. Any thread may call it. Whatever it has captured
  /// lives until no work is in flight.
  using Post = std::function<void(std::function<void()>)>;

  Io(Devices devices, Post post)
      : devices_(std::move(devices)), post_(std::make_shared<const Post>(std::move(post))) {}

  [[nodiscard]] Counters& counters() const { return *devices_.counters; }
  [[nodiscard]] bool is_idle() const { return transfers_ == 0 && !has_task_; }
  [[nodiscard]] bool has_task() const { return has_task_; }

  /// `transfer.ended` must touch nothing of the tier's, and `then` may.
  void start(Transfer transfer, std::function<void(Errno)> then);
  /// The same goes for these two. Tasks change files, so there is only one at a time.
  void run(std::function<void(Folder&)> task, std::function<void()> then);

  /// Counts a failure, and warns of the first of each kind.
  void report(const char* action, Errno error);
  /// Counts a record whose checksum is wrong, and warns of the first.
  void report_damage() const;

 private:
  Devices devices_;
  std::shared_ptr<const Post> post_;
  std::size_t transfers_ = 0;
  bool has_task_ = false;
  std::set<Errno> reported_;
};

bool is_out_of_space(Errno error);

}  // namespace kvactor::core::disk
