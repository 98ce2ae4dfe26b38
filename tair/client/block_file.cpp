#include "tair/client/block_file.hpp"

#include <cerrno>
#include <filesystem>

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "backends/process/standard_streams.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::tair {
namespace {

/// Does not return a `backends::Descriptor`, which holds off `fork` while it opens and closes: on a
/// shared file system, either may hang. Without O_NONBLOCK, opening a FIFO would wait for its other
/// end.
int open_block_file(const std::string& path, int flags) {
  backends::occupy_closed_streams();
  return open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
}

Status cannot(std::string_view verb, int error, Code code = Code::file_io_error) {
  return core::refuse(code, "cannot {} the file: {}", verb, backends::net::cause(error));
}

Result<std::uint64_t> size_of(int file) {
  struct stat status {};
  if (fstat(file, &status) != 0) return cannot("inspect", errno);
  if (!S_ISREG(status.st_mode)) return Status(Code::file_io_error, "it is not a regular file");
  return static_cast<std::uint64_t>(status.st_size);
}

/// `call` is `pread` or `pwrite`.
template <class Call, class Byte>
Status move_all(Call call, std::string_view verb, int file, Byte* bytes, std::uint64_t size_bytes,
                std::uint64_t offset) {
  for (std::uint64_t done = 0; done < size_bytes;) {
    const ssize_t moved =
        call(file, bytes + done, size_bytes - done, static_cast<off_t>(offset + done));
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return cannot(verb, moved == 0 ? ENODATA : errno);
    done += static_cast<std::uint64_t>(moved);
  }
  return {};
}

}  // namespace

Status BlockFile::read(std::byte* block) const {
  const int file = open_block_file(path, O_RDONLY);
  if (file < 0) return cannot("open", errno);
  const absl::Cleanup closer = [file] { close(file); };
  const Result<std::uint64_t> size_bytes = size_of(file);
  if (!size_bytes) return size_bytes.status();
  if (const auto needed = std::max<std::uint64_t>(offset + spanned_bytes, 1);
      *size_bytes < needed) {
    return core::refuse(Code::file_io_error, "the file has {} bytes, and the load needs {}",
                        *size_bytes, needed);
  }
  for (const auto [begin, end] : ranges) {
    Status status = move_all(pread, "read", file, block + begin, end - begin, offset + begin);
    if (!status) return status;
  }
  return {};
}

Status BlockFile::write(const std::byte* block) const {
  int file = open_block_file(path, O_WRONLY);
  if (file < 0) {
    const int cause = errno;
    if (cause != ENOENT && access(path.c_str(), F_OK) == 0) return cannot("open", cause);
    std::error_code error;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), error);
    if (error) return cannot("make the folder of", error.value(), Code::no_space);
    file = open_block_file(path, O_WRONLY | O_CREAT);
    if (file < 0) return cannot("create", errno, Code::no_space);
  }
  const absl::Cleanup closer = [file] { close(file); };
  const Result<std::uint64_t> size_bytes = size_of(file);
  if (!size_bytes) return size_bytes.status();

  for (const auto [begin, end] : ranges) {
    Status status = move_all(pwrite, "write", file, block + begin, end - begin, offset + begin);
    if (!status) return status;
  }
  // The file is extended last, so that a failed write leaves a short file. Truncating to the size
  // instead could cut off another block.
  if (*size_bytes < offset + block_bytes && (ranges.empty() || ranges.back().end != block_bytes)) {
    const std::byte zero{};
    Status status = move_all(pwrite, "extend", file, &zero, 1, offset + block_bytes - 1);
    if (!status) return status;
  }
  return fdatasync(file) == 0 ? Status() : cannot("sync", errno);
}

}  // namespace kvactor::tair
