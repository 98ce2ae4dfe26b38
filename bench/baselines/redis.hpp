#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "app/process/child.hpp"
#include "app/process/scratch_folder.hpp"
#include "backends/file/posix_file.hpp"
#include "bench/harness/prefix.hpp"

namespace kvactor::bench {

/// A private `redis-server` on loopback without persistence, and a client that does the least work
/// that RESP allows. It forks, so make it before any thread. Calls throw on any unexpected reply.
class Redis {
 public:
  static constexpr const char* program = "redis-server";

  Redis();

  void clear() const;

  /// Stores each block as one value, sent straight from the pages, with all `SET`s in flight.
  void save(const Prefix& prefix) const;
  /// Reads from the socket straight into the pages, with up to `depth` `GET`s in flight.
  void load(const Prefix& prefix, std::size_t depth) const;

  /// Stores the keys with values of one byte.
  void add(std::span<const Key> keys) const;
  /// The seconds of one `EXISTS` that finds them all, without the encoding of the request.
  [[nodiscard]] double time_exists(std::span<const Key> keys) const;

 private:
  void send(std::string_view bytes) const;
  void expect(std::string_view reply) const;

  app::ScratchFolder folder_;
  std::uint16_t port_;
  /// Keeps other users out, and proves that the server on the port is this one.
  std::string password_;
  app::Child server_;
  backends::Descriptor socket_;
};

}  // namespace kvactor::bench
