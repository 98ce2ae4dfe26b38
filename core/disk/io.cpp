#include "core/disk/io.hpp"

#include <cerrno>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include "core/assert.hpp"

namespace kvactor::core::disk {

void Io::start(Transfer transfer, std::function<void(Errno)> then) {
  transfer.ended = [this, post = post_, ended = std::move(transfer.ended),
                    then = std::move(then)](Errno error) mutable {
    ended(error);
    (*post)([this, then = std::move(then), error] {
      --transfers_;
      then(error);
    });
  };
  devices_.queue->start(std::move(transfer));
  ++transfers_;
}

void Io::run(std::function<void(Folder&)> task, std::function<void()> then) {
  KVACTOR_ASSERT(!has_task_);
  devices_.queue->run([this, post = post_, folder = devices_.folder, task = std::move(task),
                       then = std::move(then)]() mutable {
    task(*folder);
    (*post)([this, then = std::move(then)] {
      has_task_ = false;
      then();
    });
  });
  has_task_ = true;
}

void Io::report(const char* action, Errno error) {
  counters().disk_errors.add(1);
  if (!reported_.insert(error).second) return;
  devices_.warn(fmt::format("the disk tier could not {}: {}; it goes on, and counts later failures",
                            action, std::generic_category().message(error)));
}

void Io::report_damage() const {
  counters().checksum_failures.add(1);
  if (counters().checksum_failures.get() != 1) return;
  devices_.warn(
      "the disk tier (disk.path) has a damaged block, whose checksum is wrong; it drops such "
      "blocks, and counts later ones");
}

bool is_out_of_space(Errno error) {
  return error == ENOSPC || error == EDQUOT;
}

}  // namespace kvactor::core::disk
