#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "app/process/scratch_folder.hpp"
#include "kvactor/config.hpp"
#include "tests/soak/board.hpp"
#include "tests/soak/content.hpp"
#include "tests/support/etcd.hpp"

namespace kvactor::soak {

struct Role {
  /// Its first letter is its host.
  std::string_view name;
  std::uint64_t pool_bytes = 0;
  bool has_disk = false;
  bool may_lead = false;
  /// The nodes without a pool save to it. Unlike `kvactor serve`, it has workers of its own too.
  bool is_keeper = false;
  /// It is frozen, but never ended.
  bool lasts = false;
  /// Links between two such nodes are plain TCP, and all others TLS.
  bool trusts_network = true;
};

inline constexpr std::array<Role, node_count> roles{{
    {.name = "a-disk", .pool_bytes = 24_MiB, .has_disk = true, .lasts = true},
    {.name = "a-lead1", .pool_bytes = 16_MiB, .may_lead = true, .is_keeper = true},
    {.name = "a-lead2",
     .pool_bytes = 16_MiB,
     .may_lead = true,
     .is_keeper = true,
     .trusts_network = false},
    {.name = "a-nopool"},
    {.name = "b-disk",
     .pool_bytes = 16_MiB,
     .has_disk = true,
     .is_keeper = true,
     .trusts_network = false},
    {.name = "b-pool", .pool_bytes = 24_MiB, .is_keeper = true, .lasts = true},
    {.name = "b-nopool1", .lasts = true},
    {.name = "b-nopool2", .trusts_network = false},
}};

inline constexpr Duration call_timeout = std::chrono::milliseconds(500);
inline constexpr Duration peer_timeout = std::chrono::seconds(1);

/// A write session that another thread, usually of another node, is asked to join.
struct Invitation {
  Chain chain;
  std::array<char, 256> token{};
};

/// What the supervisor makes, and the nodes inherit.
class Site {
 public:
  Site();
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site();

  [[nodiscard]] Config config_of(const Role& role) const;
  [[nodiscard]] std::string path(std::string_view name, std::string_view suffix = {}) const;
  [[nodiscard]] Board& board() const { return *board_; }

  /// Neither blocks. An invitation that finds no room is lost.
  void invite(const Invitation& invitation) const;
  [[nodiscard]] std::optional<Invitation> take_invitation() const;

 private:
  app::ScratchFolder folder_{std::filesystem::temp_directory_path()};
  test::LoopbackPort port_;
  std::array<int, 2> invitations_{};
  Board* board_ = nullptr;
};

}  // namespace kvactor::soak
