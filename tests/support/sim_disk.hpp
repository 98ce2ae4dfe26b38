#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "core/admission/deadlines.hpp"
#include "core/disk/io/io.hpp"

namespace kvactor::test {

/// A folder on a disk with a volatile cache, in virtual time. It outlives the worlds that use it.
///
/// A read or write touches its memory at the moment that it ends, which is the worst one for a
/// runtime that has let go of that too early.
class SimDisk {
 public:
  enum class Action : std::uint8_t { read, write, sync, resize, create, rename, erase };

  struct Call {
    Action action = Action::read;
    /// Empty for the folder.
    std::string file;
    std::uint64_t offset = 0;
    std::uint64_t size_bytes = 0;

    [[nodiscard]] bool is(Action wanted, std::string_view suffix) const {
      return action == wanted && file.ends_with(suffix);
    }
  };

  /// All but `error` and `crash` report success.
  enum class Fault : std::uint8_t {
    none,
    error,        ///< `EIO`. A sync also loses what it was to write.
    lost,         ///< Nothing moves.
    torn,         ///< Only the first sectors move.
    misdirected,  ///< The bytes move, at another offset.
    flipped,      ///< One bit is wrong.
    crash,        ///< The process dies in the middle of this call.
  };

  explicit SimDisk(std::uint64_t seed = 1) : random_(seed) {}

  /// What `disk.path` calls it.
  std::string path = "/simulated";
  /// Asked before each call.
  std::function<Fault(const Call&)> faults;
  /// Asked for each read or write of parts, and for each task with a `sync` of the folder.
  std::function<Duration(const Call&)> latency;
  /// If set, reads and writes of parts also wait for their turn, and take time by their size.
  std::uint64_t bytes_per_second = 0;
  /// While it is, nothing ends.
  bool is_frozen = false;
  /// The size of the file system. Holes take none of it.
  std::uint64_t room_bytes = UINT64_MAX;

  /// The process dies: its calls fail from now on, and change nothing.
  void kill() { ++life_; }
  [[nodiscard]] bool is_killed() const { return life_ != attached_life_; }
  /// It dies, and each sector and each name that was not synced is either old or new.
  void lose_power();
  /// The disk alone loses power, and its folder is missing until `plug_in`.
  void unplug();
  void plug_in() { is_missing_ = false; }
  [[nodiscard]] bool is_missing() const { return is_missing_; }
  /// Whether it has been unplugged since a runtime last opened it.
  [[nodiscard]] bool is_stale() const { return is_stale_; }
  /// How often a runtime has tried to make the folder while it was missing.
  int attempts_to_make = 0;

  [[nodiscard]] std::vector<std::string> names(std::string_view suffix = {}) const;
  /// A file's bytes, to look at or damage. Makes the file if need be.
  std::vector<std::byte>& bytes(const std::string& name);
  /// Adds a file that is durable already.
  void put(const std::string& name, std::vector<std::byte> contents);
  void erase(const std::string& name) { files_.erase(name); }
  /// The most that the files have ever added up to, holes included.
  std::uint64_t peak_bytes = 0;
  std::uint64_t data_bytes_read = 0;
  std::uint64_t data_bytes_written = 0;
  /// Of the latest process.
  std::vector<std::string> warnings;

  // For the world.
  core::disk::Devices attach(std::function<core::Time()> now);
  /// See `OpenFolder::Claim`.
  Result<std::shared_ptr<core::disk::Folder>> claim(bool may_make);
  [[nodiscard]] bool is_busy() const { return !pending_.empty(); }
  /// The end of time if nothing will be.
  [[nodiscard]] core::Time next_due() const;
  /// Ends one piece of work that is due, if there is one.
  bool step();

 private:
  struct Inode {
    /// The one that it was last opened, created or renamed under.
    std::string name;
    std::vector<std::byte> now;
    std::vector<std::byte> synced;
    /// Up to where it has been written.
    std::uint64_t allocated_bytes = 0;
  };
  using Files = std::map<std::string, std::shared_ptr<Inode>>;
  class File;
  class Folder;
  class Queue;

  Fault fault_of(const Call& call, std::uint64_t life);
  void resize(Inode& inode, std::uint64_t size_bytes);
  [[nodiscard]] std::uint64_t free_bytes() const;

  std::mt19937_64 random_;
  Files files_;
  Files synced_files_;
  std::function<core::Time()> now_;
  std::multimap<core::Time, std::function<void()>> pending_;
  core::Time busy_until_{};
  bool is_missing_ = false;
  bool is_stale_ = false;
  std::uint64_t life_ = 0;
  std::uint64_t attached_life_ = 0;
};

}  // namespace kvactor::test
