#pragma once

namespace kvactor::backends {

/// Call this before opening anything. If the host has closed stdin, stdout or stderr, the next file
/// would get that number, and whatever the host printed would be written into the file.
///
/// Each closed stream gets a placeholder. Reading and writing it fail as they did while it was
/// closed, and a program that the host starts does not inherit it.
void occupy_closed_streams() noexcept;

}  // namespace kvactor::backends
