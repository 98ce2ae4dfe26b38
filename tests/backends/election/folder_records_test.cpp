// A cluster's records in real folders.

#include "backends/election/folder_records.hpp"

#include <filesystem>
#include <fstream>

#include <unistd.h>

#include "app/process/scratch_folder.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

namespace fs = std::filesystem;
namespace net = backends::net;

enum class Kept : std::uint8_t { in_private_folder, in_shared_folder, on_disk };

/// A folder with a record.
struct Volume {
  explicit Volume(Kept where) : kept(where) {
    fs::create_directory(path);
    fs::permissions(path, kept == Kept::in_shared_folder ? fs::perms::all : fs::perms::owner_all);
    REQUIRE(records()->write("1.disks", "first").ok());
    file = kept == Kept::on_disk ? path / "cluster-a.1.disks"
                                 : fs::path(net::HostFolder(path).path_of("cluster-a.1.disks"));
  }

  [[nodiscard]] std::shared_ptr<core::cluster::Records> records() const {
    return kept == Kept::on_disk ? net::make_disk_records(path, "cluster-a.")
                                 : net::make_host_records(net::HostFolder(path), "cluster-a.", 1);
  }

  /// What Kubernetes does for a pod with an `fsGroup`.
  void open_to_group() const {
    const auto add = [](const fs::path& each) {
      const fs::perms more = fs::is_directory(each)
                                 ? fs::perms::group_all | fs::perms::set_gid
                                 : fs::perms::group_read | fs::perms::group_write;
      fs::permissions(each, more, fs::perm_options::add);
    };
    add(path);
    for (const auto& entry : fs::recursive_directory_iterator(path)) add(entry);
  }

  Kept kept;
  app::ScratchFolder scratch{fs::temp_directory_path()};
  fs::path path = scratch.path() / "volume";
  fs::path file;
};

TEST_CASE("records outlast a volume's being opened to a group, and are private again") {
  const Volume volume(GENERATE(Kept::in_private_folder, Kept::in_shared_folder, Kept::on_disk));
  const fs::path users_file = volume.file.parent_path() / "notes.txt";
  std::ofstream(users_file) << "mine";
  volume.open_to_group();
  CHECK(*volume.records()->read("1.disks") == "first");
  CHECK(fs::status(volume.file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(fs::exists(users_file));

  REQUIRE(volume.records()->write("1.disks", "second").ok());
  volume.open_to_group();
  CHECK(*volume.records()->read("1.disks") == "second");
  fs::permissions(volume.path, fs::perms::owner_all);
  CHECK(*volume.records()->read("1.disks") == "second");
}

TEST_CASE("a leader that was frozen during a write cannot undo its successor's record") {
  const Volume volume(Kept::in_private_folder);
  const auto deposed = volume.records();
  const auto successor = net::make_host_records(net::HostFolder(volume.path), "cluster-a.", 2);
  REQUIRE(*deposed->read("1.disks") == "first");
  // Had it frozen just before its rename, this draft would be there.
  const fs::path draft = volume.file.string() + ".0000000000000001" + net::temporary_suffix;
  std::ofstream(draft) << "older";

  REQUIRE(successor->read("1.disks").ok());
  REQUIRE(successor->write("1.disks", "newer").ok());
  CHECK_FALSE(fs::exists(draft));
  CHECK_THAT(deposed->write("1.disks", "older").message(), says("another node has changed"));
  CHECK(std::distance(fs::directory_iterator(volume.path), {}) == 1);
  CHECK(*deposed->read("1.disks") == "newer");
  CHECK(deposed->write("1.disks", "newest").ok());
}

TEST_CASE("a link or another user's file is not taken for a record") {
  const Volume volume(Kept::on_disk);
  fs::create_symlink(volume.file, volume.path / "cluster-a.link");
  CHECK(volume.records()->read("link").code() == Code::file_io_error);
  if (chown(volume.file.c_str(), geteuid() + 1, getegid()) == 0) {
    CHECK(volume.records()->read("1.disks").code() == Code::file_io_error);
  }

  const Volume shared(Kept::in_shared_folder);
  fs::create_symlink(shared.file, shared.path / "cluster-a.link");
  const Result<std::string> planted = shared.records()->read("link");
  CHECK((planted.ok() && planted->empty()));
}

// The sanitizers need descriptors of their own.
#ifndef __SANITIZE_ADDRESS__

TEST_CASE("a record that lacks a descriptor is out of resources, and is not taken for absent") {
  const Volume volume(GENERATE(Kept::in_private_folder, Kept::on_disk));
  const rlim_t free = GENERATE(0, 1);
  CHECK(in_child([&] {
          allow_descriptors(free);
          const auto records = volume.records();
          if (records->read("1.disks").code() != Code::out_of_resources) return 1;
          return records->write("1.disks", "").code() == Code::out_of_resources ? 0 : 2;
        }) == 0);
}

#endif

}  // namespace
}  // namespace kvactor::test
