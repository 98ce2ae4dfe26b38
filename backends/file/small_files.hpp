#pragma once

#include <optional>
#include <string>
#include <string_view>

// Small files. Each call leaves the cause of a failure in `errno`.

namespace kvactor::backends::net {

/// The text of an `errno`.
std::string cause(int error);

/// `folder` is a descriptor or `AT_FDCWD`. A file past 1 MiB is a failure.
std::optional<std::string> read_small_file(int folder, const std::string& path);
/// The same for a file that may be on a file server. It holds up no `fork` and no other thread's
/// `Descriptor`, so a child that is forked meanwhile has the file open until it calls `exec`.
std::optional<std::string> read_small_file_that_may_hang(const std::string& path);

/// Makes a file that only this user can read, unless the path exists. A failure leaves none.
bool write_private_file(int folder, const std::string& path, std::string_view text);

/// Empty if the system does not say.
std::string host_name();

}  // namespace kvactor::backends::net
