#include "cuda/direct_reader.hpp"

#include <algorithm>
#include <cerrno>
#include <map>
#include <new>
#include <system_error>

#include <fmt/format.h>

#include "core/assert.hpp"
#include "cuda/checksum_stream.hpp"

namespace kvactor::cuda {
namespace {

using core::FilePart;

/// How many of the leading parts follow each other in one file, as they will in staging.
std::size_t count_neighbours(std::span<const FilePart> parts) {
  std::size_t count = 1;
  while (count < parts.size() && *parts[count].file == *parts.front().file &&
         parts[count].offset == parts[count - 1].offset + parts[count - 1].staged_bytes()) {
    ++count;
  }
  return count;
}

class CuFileReader final : public core::DirectReader {
 public:
  CuFileReader(std::shared_ptr<Staging> staging, std::size_t request_bytes)
      : staging_(std::move(staging)), request_bytes_(request_bytes) {}
  CuFileReader(const CuFileReader&) = delete;
  CuFileReader& operator=(const CuFileReader&) = delete;

  ~CuFileReader() override {
    if (!has_started_) return;
    const Driver::Scope scope(staging_->driver(), staging_->gpu());
    files_.clear();
    if (scope.error() == cudaSuccess) checksums_.tear_down();
  }

  core::Staged read(std::span<const FilePart> parts, std::uint64_t staging_offset) noexcept override
      try {
    const Driver::Scope scope(staging_->driver(), staging_->gpu());
    if (failed(scope.error(), "the GPU cannot be used") || !staging_->cufile().start()) {
      return {Code::unsupported_memory_type};
    }
    has_started_ = true;
    if (failed(checksums_.set_up(), "the checksum kernel cannot be set up") ||
        failed(staging_->allocate(base_), "staging (buffer_size) cannot be allocated")) {
      return {Code::out_of_resources};
    }
    if (!open(parts)) return {Code::unsupported_memory_type};

    core::Staged staged;
    for (std::span<const FilePart> left = parts; !left.empty();) {
      const std::span<const FilePart> run = left.first(count_neighbours(left));
      const std::uint64_t start = run.front().offset;
      const std::uint64_t arrived = start + read_run(run, staging_offset);
      for (const FilePart& part : run) {
        const bool is_whole = part.offset + part.descriptor.size_bytes <= arrived;
        staged.parts.push_back(is_whole ? base_ + staging_offset : nullptr);
        staging_offset += part.staged_bytes();
      }
      left = left.subspan(run.size());
    }
    if (failed(checksums_.check(parts, staged.parts), "the checksum kernel failed")) {
      return {Code::cuda_stream_synchronize_error};
    }
    return staged;
  } catch (const std::bad_alloc&) {
    return {Code::out_of_resources};
  }

  void rest() noexcept override {
    if (files_.empty()) return;
    const Driver::Scope scope(staging_->driver(), staging_->gpu());
    files_.clear();
  }

 private:
  bool failed(cudaError_t error, std::string_view what) {
    if (staging_->driver().note(error, Code::internal_error) == Code::ok) return false;
    staging_->cufile().report(fmt::format("{} ({})", what, cudaGetErrorString(error)));
    return true;
  }

  /// Registers the parts' files. The last read's files are released only afterwards, so that files
  /// which both reads use stay registered.
  bool open(std::span<const FilePart> parts) {
    std::map<int, CuFile::File> files;
    for (const FilePart& part : parts) {
      CuFile::File& file = files[*part.file];
      if (!file) file = staging_->cufile().open(part.file);
      if (!file) return false;
    }
    files_ = std::move(files);
    return true;
  }

  /// Returns how many bytes arrived. The file may end inside the last page.
  std::uint64_t read_run(std::span<const FilePart> run, std::uint64_t staging_offset) {
    const std::uint64_t start = run.front().offset;
    const std::uint64_t needed_bytes = run.back().offset + run.back().descriptor.size_bytes - start;
    const std::uint64_t padded_bytes = core::round_up(needed_bytes, core::page_bytes);
    KVACTOR_ASSERT(staging_offset + padded_bytes <= staging_->size_bytes());
    const cufile::Handle file = *files_.at(*run.front().file);
    std::uint64_t done = 0;
    while (done < needed_bytes) {
      const ssize_t got = staging_->cufile().api().read(
          file, base_, std::min(padded_bytes - done, request_bytes_),
          static_cast<off_t>(start + done), static_cast<off_t>(staging_offset + done));
      if (got == -1 && errno == EINTR) continue;
      if (got < 0) {
        const std::string why =
            got == -1 ? std::generic_category().message(errno) : std::to_string(-got);
        staging_->cufile().report(fmt::format("a cuFileRead failed ({})", why));
      }
      if (got <= 0) break;
      done += static_cast<std::uint64_t>(got);
    }
    return done;
  }

  std::shared_ptr<Staging> staging_;
  std::uint64_t request_bytes_;
  bool has_started_ = false;
  std::byte* base_ = nullptr;
  ChecksumStream checksums_;
  /// By descriptor.
  std::map<int, CuFile::File> files_;
};

}  // namespace

Staging::Staging(std::shared_ptr<Driver> driver, std::shared_ptr<CuFile> cufile, int gpu,
                 std::size_t size_bytes, std::shared_ptr<const void> keep_alive)
    : keep_alive_(std::move(keep_alive)),
      driver_(std::move(driver)),
      cufile_(std::move(cufile)),
      gpu_(gpu),
      size_bytes_(size_bytes) {}

Staging::~Staging() {
  if (base_ == nullptr) return;
  const Driver::Scope scope(*driver_, gpu_);
  if (scope.error() != cudaSuccess) return;
  if (is_registered_) cufile_->api().buffer_deregister(base_);
  cudaFree(base_);
}

cudaError_t Staging::allocate(std::byte*& base) {
  const std::lock_guard lock(mutex_);
  if (base_ == nullptr) {
    void* memory = nullptr;
    if (const cudaError_t error = cudaMalloc(&memory, size_bytes_); error != cudaSuccess) {
      return error;
    }
    base_ = memory;
    // If this is refused, as for want of BAR1 space, cuFile reads through GPU buffers of its own.
    is_registered_ = cufile_->api().buffer_register(base_, size_bytes_, 0).code == cufile::success;
  }
  base = static_cast<std::byte*>(base_);
  return cudaSuccess;
}

std::unique_ptr<core::DirectReader> make_direct_reader(std::shared_ptr<Staging> staging,
                                                       std::size_t request_bytes) {
  return std::make_unique<CuFileReader>(std::move(staging), request_bytes);
}

}  // namespace kvactor::cuda
