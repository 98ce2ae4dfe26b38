#include "backends/file/small_files.hpp"

#include <array>
#include <cerrno>
#include <climits>
#include <system_error>

#include <fcntl.h>
#include <unistd.h>

#include "backends/file/posix_file.hpp"
#include "kvactor/units.hpp"

namespace kvactor::backends::net {

namespace {

/// Opening a named pipe would otherwise wait for a writer.
constexpr int small_file_flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;

std::optional<std::string> read_to_end(int file) {
  std::string text;
  for (std::array<char, 4096> piece{}; text.size() <= 1_MiB;) {
    const ssize_t got = read(file, piece.data(), piece.size());
    if (got == 0) return text;
    if (got > 0) {
      text.append(piece.data(), got);
    } else if (errno != EINTR) {
      return std::nullopt;
    }
  }
  errno = EFBIG;
  return std::nullopt;
}

}  // namespace

std::string cause(int error) {
  return std::generic_category().message(error);
}

std::optional<std::string> read_small_file(int folder, const std::string& path) {
  const Descriptor file([&] { return openat(folder, path.c_str(), small_file_flags); });
  return file ? read_to_end(file.get()) : std::nullopt;
}

std::optional<std::string> read_small_file_that_may_hang(const std::string& path) {
  const int file = open(path.c_str(), small_file_flags);
  if (file < 0) return std::nullopt;
  std::optional<std::string> text = read_to_end(file);
  const int error = errno;
  close(file);
  errno = error;
  return text;
}

bool write_private_file(int folder, const std::string& path, std::string_view text) {
  const Descriptor file(
      [&] { return openat(folder, path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  if (!file) return false;
  while (!text.empty()) {
    const ssize_t written = write(file.get(), text.data(), text.size());
    if (written > 0) {
      text.remove_prefix(written);
    } else if (written == 0 || errno != EINTR) {
      break;
    }
  }
  if (text.empty() && fsync(file.get()) == 0) return true;
  const int error = errno;
  unlinkat(folder, path.c_str(), 0);
  errno = error;
  return false;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "";
}

}  // namespace kvactor::backends::net
