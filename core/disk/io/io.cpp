#include "core/disk/io/io.hpp"

#include <cerrno>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include "core/assert.hpp"
#include "core/disk/io/part_io.hpp"

namespace kvactor::core::disk {

void Io::submit(std::shared_ptr<PartIo> io) {
  ios_.insert(io.get());
  health_.io_started(io->request().access, now());
  devices_.queue->submit(std::move(io), completions_);
}

void Io::submit(FileTask::Work work) {
  KVACTOR_ASSERT(!has_task());
  auto task = std::make_shared<FileTask>(FileTask{devices_.folder, std::move(work)});
  task_ = task.get();
  health_.task_started();
  devices_.queue->submit(std::move(task), completions_);
}

bool Io::take(const PartIo& io, bool had_company) {
  if (ios_.erase(&io) == 0) return false;
  const IoRequest& request = io.request();
  health_.io_ended(request.access, io.end() - request.offset, io.error(), had_company, now());
  return true;
}

bool Io::take(const FileTask& task) {
  if (task_ != &task) return false;
  task_ = nullptr;
  health_.task_ended();
  return true;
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
