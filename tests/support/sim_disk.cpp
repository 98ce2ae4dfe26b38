#include "tests/support/sim_disk.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/assert.hpp"
#include "core/disk/io/part_io.hpp"
#include "core/pool/geometry.hpp"

namespace kvactor::test {
namespace {

using core::page_bytes;
using core::disk::Access;
using core::disk::Errno;
using core::disk::Spans;

constexpr std::uint64_t sector_bytes = 512;

std::uint64_t size_of(const Spans& memory) {
  std::uint64_t total = 0;
  for (const auto& span : memory) {
    KVACTOR_ASSERT(reinterpret_cast<std::uintptr_t>(span.data()) % page_bytes == 0);
    KVACTOR_ASSERT(span.size() % page_bytes == 0);
    total += span.size();
  }
  return total;
}

}  // namespace

class SimDisk::File final : public core::disk::File {
 public:
  File(SimDisk& disk, const std::string& name, std::shared_ptr<Inode> inode)
      : disk_(disk), inode_(std::move(inode)), life_(disk.life_) {
    inode_->name = name;
  }

  [[nodiscard]] const std::string& name() const { return inode_->name; }

  Errno read_or_write(Access access, std::uint64_t offset, const Spans& memory) noexcept override {
    KVACTOR_ASSERT(offset % page_bytes == 0);
    const bool is_read = access == Access::read;
    const std::uint64_t size_bytes = size_of(memory);
    const Fault fault =
        disk_.fault_of({is_read ? Action::read : Action::write, name(), offset, size_bytes}, life_);
    if (fault == Fault::error) return EIO;
    if (name().ends_with(".data")) {
      (is_read ? disk_.data_bytes_read : disk_.data_bytes_written) += size_bytes;
    }

    std::vector<std::byte>& file = inode_->now;
    if (!is_read && !allocate(offset + size_bytes)) return ENOSPC;
    const Errno result = offset + size_bytes > file.size() ? core::disk::end_of_file : 0;
    if (fault == Fault::misdirected && result == 0) {
      offset = disk_.random_() % ((file.size() - size_bytes) / page_bytes + 1) * page_bytes;
    }
    std::uint64_t left = std::min(size_bytes, file.size() - std::min(file.size(), offset));
    if (fault == Fault::lost) left = 0;
    if (fault == Fault::torn || fault == Fault::crash) {
      left = disk_.random_() % (left + 1) / sector_bytes * sector_bytes;
    }
    std::uint64_t flip = fault == Fault::flipped ? disk_.random_() % (left + 1) : UINT64_MAX;
    for (const auto& span : memory) {
      const std::uint64_t length = std::min<std::uint64_t>(span.size(), left);
      if (length == 0) break;
      std::byte* to = is_read ? span.data() : &file[offset];
      std::memcpy(to, is_read ? &file[offset] : span.data(), length);
      if (flip < length) to[flip] ^= std::byte{0x10};
      flip -= length;
      offset += length;
      left -= length;
    }
    return fault == Fault::crash ? EIO : result;
  }

  Errno sync() noexcept override {
    const Fault fault = disk_.fault_of({Action::sync, name()}, life_);
    if (fault == Fault::crash || life_ != disk_.life_) return EIO;
    if (fault == Fault::error) {
      const std::size_t size_bytes = inode_->now.size();
      inode_->now = inode_->synced;
      inode_->now.resize(size_bytes);
      return EIO;
    }
    inode_->synced = inode_->now;
    return 0;
  }

  [[nodiscard]] bool is_deleted() const noexcept override {
    const auto listed = disk_.files_.find(name());
    return life_ == disk_.life_ && (listed == disk_.files_.end() || listed->second != inode_);
  }

  Errno resize(std::uint64_t size_bytes) noexcept override {
    const Fault fault = disk_.fault_of({Action::resize, name(), 0, size_bytes}, life_);
    if (fault == Fault::error || fault == Fault::crash) return EIO;
    disk_.resize(*inode_, size_bytes);
    return 0;
  }

  [[nodiscard]] int descriptor() const noexcept override { return -1; }

 private:
  bool allocate(std::uint64_t end) {
    if (end > inode_->allocated_bytes && end - inode_->allocated_bytes > disk_.free_bytes()) {
      return false;
    }
    inode_->allocated_bytes = std::max(inode_->allocated_bytes, end);
    if (end > inode_->now.size()) disk_.resize(*inode_, end);
    return true;
  }

  SimDisk& disk_;
  std::shared_ptr<Inode> inode_;
  std::uint64_t life_;
};

class SimDisk::Folder final : public core::disk::Folder {
 public:
  explicit Folder(SimDisk& disk) : disk_(disk), life_(disk.life_) {}

  Result<std::vector<std::string>> list() override { return disk_.names(); }

  Result<Opened> open(const std::string& name) override {
    const std::shared_ptr<Inode>& inode = disk_.files_.at(name);
    return Opened{std::make_shared<File>(disk_, name, inode), inode->now.size()};
  }

  Errno create(const std::string& name,
               std::shared_ptr<core::disk::File>& created) noexcept override {
    if (fails({Action::create, name})) return EIO;
    const auto [file, is_new] = disk_.files_.emplace(name, std::make_shared<Inode>());
    if (!is_new) return EEXIST;
    created = std::make_shared<File>(disk_, name, file->second);
    return 0;
  }

  Errno rename(const std::string& from, const std::string& to) noexcept override {
    if (fails({Action::rename, from})) return EIO;
    if (disk_.files_.contains(to)) return EEXIST;
    const auto file = disk_.files_.extract(from);
    if (!file) return ENOENT;
    (disk_.files_[to] = file.mapped())->name = to;
    return 0;
  }

  Errno erase(const std::string& name) noexcept override {
    if (fails({Action::erase, name})) return EIO;
    disk_.erase(name);
    return 0;
  }

  Errno sync() noexcept override {
    if (fails({Action::sync, {}})) return EIO;
    disk_.synced_files_ = disk_.files_;
    return 0;
  }

  std::uint64_t free_bytes() noexcept override { return disk_.free_bytes(); }

 private:
  bool fails(const Call& call) {
    const Fault fault = disk_.fault_of(call, life_);
    return fault == Fault::error || fault == Fault::crash;
  }

  SimDisk& disk_;
  std::uint64_t life_;
};

class SimDisk::Queue final : public core::disk::Queue {
 public:
  explicit Queue(SimDisk& disk) : disk_(disk) {}

  void submit(std::shared_ptr<core::disk::PartIo> io,
              std::shared_ptr<core::disk::Completions> completions) override {
    const core::disk::IoRequest& request = io->request();
    const Call call{request.access == Access::read ? Action::read : Action::write,
                    static_cast<File&>(*request.file).name(), request.offset,
                    size_of(request.memory)};
    add(call, [io, completions] {
      io->finish(io->request().run());
      completions->post(io);
    });
  }

  void submit(std::shared_ptr<core::disk::FileTask> task,
              std::shared_ptr<core::disk::Completions> completions) override {
    add({Action::sync, {}}, [task, completions] {
      task->run();
      completions->post(task);
    });
  }

 private:
  void add(const Call& call, std::function<void()> work) {
    const Duration wait = disk_.latency ? disk_.latency(call) : Duration::zero();
    core::Time start = disk_.now_();
    if (disk_.bytes_per_second != 0 && call.size_bytes != 0) {
      const Duration transfer(call.size_bytes * 1'000'000'000 / disk_.bytes_per_second);
      start = disk_.busy_until_ = std::max(start, disk_.busy_until_) + transfer;
    }
    disk_.pending_.emplace(start + wait, std::move(work));
  }

  SimDisk& disk_;
};

SimDisk::Fault SimDisk::fault_of(const Call& call, std::uint64_t life) {
  if (life != life_) return Fault::error;
  const Fault fault = faults ? faults(call) : Fault::none;
  if (fault == Fault::crash) kill();
  return fault;
}

void SimDisk::put(const std::string& name, std::vector<std::byte> contents) {
  const std::uint64_t size_bytes = contents.size();
  synced_files_[name] = files_[name] =
      std::make_shared<Inode>(Inode{name, contents, std::move(contents), size_bytes});
}

void SimDisk::resize(Inode& inode, std::uint64_t size_bytes) {
  inode.now.resize(size_bytes);
  inode.allocated_bytes = std::min(inode.allocated_bytes, size_bytes);
  std::uint64_t total = 0;
  for (const auto& [name, file] : files_) total += file->now.size();
  peak_bytes = std::max(peak_bytes, total);
}

std::uint64_t SimDisk::free_bytes() const {
  std::uint64_t left = room_bytes;
  for (const auto& [name, file] : files_) left -= std::min(left, file->allocated_bytes);
  return left;
}

void SimDisk::lose_power() {
  kill();
  Files survivors;
  for (const auto& [name, inode] : synced_files_) {
    if (files_.contains(name) || random_() % 2 == 0) survivors[name] = inode;
  }
  for (const auto& [name, inode] : files_) {
    if (random_() % 2 == 0) continue;
    std::erase_if(survivors, [&renamed = inode](const auto& old) { return old.second == renamed; });
    survivors[name] = inode;
  }
  for (const auto& [name, inode] : survivors) {
    std::vector<std::byte> kept = inode->synced;
    if (random_() % 2 == 0) kept.resize(inode->now.size());
    const std::uint64_t common = std::min(kept.size(), inode->now.size());
    for (std::uint64_t at = 0; at < common; at += sector_bytes) {
      if (random_() % 4 == 0) continue;
      std::memcpy(&kept[at], &inode->now[at], std::min(sector_bytes, common - at));
    }
    inode->now = inode->synced = kept;
    inode->allocated_bytes = std::min<std::uint64_t>(inode->allocated_bytes, kept.size());
  }
  files_ = synced_files_ = survivors;
}

void SimDisk::unplug() {
  lose_power();
  ++attached_life_;
  is_missing_ = is_stale_ = true;
}

Result<std::shared_ptr<core::disk::Folder>> SimDisk::claim(bool may_make) {
  if (is_missing_ && !may_make) return std::shared_ptr<core::disk::Folder>();
  if (is_missing_) ++attempts_to_make;
  if (is_missing_ || is_killed()) return Status(Code::file_io_error, "cannot open it");
  is_stale_ = false;
  return std::shared_ptr<core::disk::Folder>(std::make_shared<Folder>(*this));
}

std::vector<std::string> SimDisk::names(std::string_view suffix) const {
  std::vector<std::string> found;
  for (const auto& [name, file] : files_) {
    if (name.ends_with(suffix)) found.push_back(name);
  }
  return found;
}

std::vector<std::byte>& SimDisk::bytes(const std::string& name) {
  return files_.emplace(name, std::make_shared<Inode>()).first->second->now;
}

core::disk::Devices SimDisk::attach(std::function<core::Time()> now) {
  KVACTOR_ASSERT(pending_.empty());
  now_ = std::move(now);
  attached_life_ = life_;
  busy_until_ = {};
  warnings.clear();
  return {std::make_shared<Folder>(*this), std::make_shared<Queue>(*this), nullptr,
          [this](const std::string& warning) { warnings.push_back(warning); }};
}

core::Time SimDisk::next_due() const {
  return is_frozen || !is_busy() ? core::Time::max() : pending_.begin()->first;
}

bool SimDisk::step() {
  if (is_frozen) return false;
  const auto due = std::distance(pending_.begin(), pending_.upper_bound(now_()));
  if (due == 0) return false;
  const auto chosen = static_cast<std::ptrdiff_t>(random_() % due);
  pending_.extract(std::next(pending_.begin(), chosen)).mapped()();
  return true;
}

}  // namespace kvactor::test
