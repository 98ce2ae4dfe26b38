#include "cli/commands/store_check.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include <fmt/format.h>

#include "app/output/figures.hpp"
#include "app/output/samples.hpp"
#include "app/process/scratch_folder.hpp"
#include "runtime/wiring/bucket_setup.hpp"

namespace kvactor::cli {
namespace {

/// No node looks into it.
constexpr const char* probes_folder = "kvactor-2/probes";

class StoreProbe {
 public:
  explicit StoreProbe(core::store::Bucket& bucket) : bucket_(bucket), bytes_(64_KiB) {
    std::random_device random;
    name_ = fmt::format("doctor-{:08x}{:08x}", random(), random());
    std::mt19937 content(random());
    for (std::byte& each : bytes_) each = static_cast<std::byte>(content());
  }

  Status run() {
    // It shows the most mistakes, and leaves nothing behind.
    if (const auto listed = bucket_.list(probes_folder, limit_); !listed) return listed.status();
    Status status = create();
    if (status || status.code() == Code::already_stored) status = examine();
    const Status erased = bucket_.erase(probes_folder, name_, limit_);
    return status ? erased : status;
  }

  [[nodiscard]] double read_seconds() const { return read_seconds_; }

 private:
  Status create() {
    return bucket_.create(probes_folder, name_, std::array{std::span<const std::byte>(bytes_)},
                          limit_);
  }

  Status examine() {
    if (Status again = create(); again.code() != Code::already_stored) {
      if (!again) return again;
      return {Code::incompatible, "it has replaced an object in spite of If-None-Match"};
    }
    const auto listed = bucket_.list(probes_folder, limit_);
    if (!listed) return listed.status();
    if (std::ranges::count(*listed, name_, &core::store::Listed::name) != 1) {
      return {Code::incompatible, "its listing lacks an object that was just written"};
    }
    std::vector<std::byte> half(bytes_.size() / 2);
    const app::Stopwatch watch;
    Status status = bucket_.read(probes_folder, name_, 1, std::array{std::span(half)}, limit_);
    read_seconds_ = watch.seconds();
    if (!status || std::equal(half.begin(), half.end(), bytes_.begin() + 1)) return status;
    return {Code::incompatible, "an object came back with other bytes"};
  }

  core::store::Bucket& bucket_;
  core::store::Limit limit_{.timeout = std::chrono::seconds(10)};
  std::string name_;
  std::vector<std::byte> bytes_;
  double read_seconds_ = 0;
};

const char* store_remedy(Code code, bool is_folder) {
  if (is_folder) return "make store.url a mounted folder with room that this user can write";
  if (code == Code::incompatible)
    return "use a server with S3's consistency and conditional writes";
  if (code == Code::no_space) return "raise the bucket's quota, or lower store.size";
  if (code == Code::bad_credential) {
    return "check the keys and the CA bundle, and allow s3:ListBucket, s3:GetObject, s3:PutObject "
           "and s3:DeleteObject";
  }
  return "check store.url, store.endpoint, store.region and the AWS variables and files";
}

}  // namespace

Finding check_store(const config::Settings& settings) {
  using Verdict = Finding::Verdict;
  if (!settings.store.url) {
    return {"store", Verdict::skipped,
            settings.memory.size_bytes == 0 ? "a node without a pool uses that of the others"
                                            : "store.url is not set"};
  }
  const std::string& url = *settings.store.url;
  const bool is_folder = url.starts_with("file:");
  try {
    // A folder that is no store yet must not become one: it may be a mount point without its mount.
    config::Settings trial = settings;
    std::optional<app::ScratchFolder> scratch;
    if (std::filesystem::path folder = url.substr(url.find("//") + 2);
        is_folder && !exists(folder / "kvactor-2")) {
      while (!exists(folder)) folder = folder.parent_path();
      trial.store.url = "file://" + scratch.emplace(folder).path().string();
    }
    const auto bucket = detail::open_bucket(trial);
    Status status = bucket.status();
    if (status) {
      StoreProbe probe(**bucket);
      if (status = probe.run(); status) {
        return {"store", Verdict::ok,
                fmt::format("an object was written, listed, read in {} and deleted in {}",
                            app::rounded_time(probe.read_seconds()),
                            scratch ? scratch->path().parent_path().string() : url)};
      }
    }
    return {"store", Verdict::failed, status.message(), store_remedy(status.code(), is_folder)};
  } catch (const std::system_error& error) {
    return {"store", Verdict::failed, error.what(), store_remedy(Code::file_io_error, is_folder)};
  }
}

}  // namespace kvactor::cli
