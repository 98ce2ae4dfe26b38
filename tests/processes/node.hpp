#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include <sys/types.h>

#include "kvactor/kvactor.hpp"
#include "tests/support/eventually.hpp"

// A real runtime in a process of its own, which does what the test tells it.

namespace kvactor::test {

/// Every block has two parts of this size, "tp0" and "tp1".
inline constexpr std::size_t part_bytes = 128_KiB;
inline constexpr std::size_t chain_blocks = 4;
inline constexpr std::size_t chain_bytes = chain_blocks * 2 * part_bytes;

/// A few blocks. Their keys come from the number, and their bytes from the keys and the version.
struct Chain {
  std::uint64_t number = 0;
  std::uint64_t version = 0;
};

/// One whose keys have not been used yet.
Chain fresh_chain();

enum class Parts : std::uint8_t { both, tp0, tp1 };

/// Text that can be copied between processes.
using Text = std::array<char, 512>;

/// How a call ended.
struct Answer {
  Code code = Code::ok;
  /// For a call that has no report, each is `code`.
  std::array<Code, chain_blocks> blocks{};
  /// Blocks that a load called `ok`, and whose bytes are not the chain's.
  std::size_t wrong_blocks = 0;
  Text message{};

  /// Whether every block has one of these codes.
  [[nodiscard]] bool all(std::initializer_list<Code> codes) const {
    return std::ranges::all_of(blocks,
                               [&](Code each) { return std::ranges::count(codes, each) != 0; });
  }
  /// Whether every block has this code, and the call has not failed for another reason.
  bool operator==(Code expected) const {
    return all({expected}) && (code == expected || code == Code::ok);
  }
  friend std::ostream& operator<<(std::ostream& out, const Answer& answer);
};

/// Calls that a node makes without pause, on chains that all nodes' traffic shares.
struct Traffic {
  bool saves = false;
  bool loads = false;
  std::size_t chains = 8;
};

/// What a node's traffic has come to.
struct Tally {
  std::uint64_t rounds = 0;
  std::uint64_t right_blocks = 0;
  std::uint64_t wrong_blocks = 0;
  /// The last code of a load's block that the loss of a block or a node does not explain.
  Code surprise = Code::ok;
};

struct Footprint {
  std::size_t descriptors = 0;
  /// Of files and shared memory. The allocator's own come and go.
  std::size_t mappings = 0;
};

/// The test's process must have no runtime and no other thread. A node ends with this object, or
/// with that process. Its calls throw if it has crashed or hangs.
class Node {
 public:
  /// Starts it. `prepare` runs first in the new process, and says whether it succeeded.
  explicit Node(Config config, std::function<bool()> prepare = {});
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  /// A new process in place of one that has ended. Throws what `start` or `open` fails with.
  void start();
  void kill();
  /// Shuts the runtime down first.
  void stop();
  /// Calls `exit` with the runtime at work. A static one is then destroyed, and another is not.
  void exit_abruptly(bool is_static);
  void freeze() const;
  void thaw() const;
  /// Forks a child that outlives the node, until this object goes. Returns its answer to a match.
  Code fork_child();
  /// Opens files until the process may open no more, and closes them again.
  void use_up_descriptors();
  void free_descriptors();

  Answer save(Chain chain);
  /// A wrong byte fails the test.
  Answer load(Chain chain, Parts parts = Parts::both);
  Answer match(Chain chain);
  Answer remove(Chain chain);
  Answer reset();
  Answer flush();

  /// A node has one session at a time.
  Answer begin_write(Chain chain, Duration expiry);
  Text token();
  Answer join_write(const Text& token, Chain chain);
  Answer write(Chain chain, Parts parts = Parts::both);
  Answer finish_write();

  /// It lasts as long as the process.
  void start_traffic(Traffic traffic);
  /// A wrong byte or a surprise fails the test.
  Tally tally();
  /// Waits for this many more rounds of its traffic.
  [[nodiscard]] bool goes_on(std::uint64_t rounds = 10);

  Statistics statistics();
  Footprint footprint();
  /// The addresses at which it listens on TCP.
  std::vector<std::string> ports();
  bool leads() { return statistics().cluster.is_leader; }
  bool has_leader() { return statistics().cluster.has_leader; }
  /// Waits until it has a leader, and counts this many nodes. The count lags, so wait for the full
  /// one before a fault: a lower one may be from before a join.
  [[nodiscard]] bool comes_to_see(std::uint64_t nodes);

 private:
  template <class Command>
  auto run(Command command);
  template <class Command>
  void send_command(Command command);
  template <class T>
  T receive();
  void expect_clean_exit();

  Config config_;
  std::function<bool()> prepare_;
  pid_t pid_ = 0;
  int socket_ = -1;
};

/// Whether a chain that one node saves now is a hit for the other.
[[nodiscard]] bool shares(Node& writer, Node& reader);
[[nodiscard]] bool comes_to_share(Node& writer, Node& reader);

}  // namespace kvactor::test
