#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/devices/direct_read.hpp"
#include "core/pool/grant.hpp"

namespace kvactor::core {

/// How the parts that a load takes straight from disk get through staging: a window at a time, with
/// the next ones being read while one is scattered. It never fails. A block that does not get
/// through is left to the ordinary path.
class DirectLoad {
 public:
  struct Window {
    /// Where its parts start among the load's.
    std::size_t first = 0;
    std::vector<FilePart> parts;
  };

  struct Scatter {
    Grant grant;
    /// Must live until the grant is copied.
    std::vector<std::shared_ptr<void>> staging;
  };

  /// The blocks of which every part was scattered.
  struct Loaded {
    std::vector<Item> items;
    std::vector<PartRead> parts;
    std::uint64_t size_bytes = 0;
  };

  DirectLoad(const DirectSettings& settings, Located located);

  /// The next window to read, unless enough are under way.
  std::optional<Window> next_window();
  /// `staging` keeps the window's range taken. After a code other than `ok` no more windows come.
  void window_read(std::size_t first, const Staged& staged, std::shared_ptr<void> staging);

  /// All that is checked and not scattered yet, unless a scatter is under way.
  std::optional<Scatter> next_scatter();
  void scatter_ended();

  [[nodiscard]] bool is_done() const { return windows_out_ == 0 && next_ == parts_.size(); }
  /// Those that have become whole since the last call.
  Loaded take_loaded();

 private:
  enum class Step : std::uint8_t { unchecked, checked, scattering, scattered, taken };

  std::vector<Item> items_;
  std::vector<FilePart> parts_;
  std::uint64_t window_bytes_ = 0;
  std::size_t max_windows_;

  std::size_t next_ = 0;
  /// Asked for, and neither scattered nor given up.
  std::size_t windows_out_ = 0;
  std::size_t windows_scattering_ = 0;
  Scatter ready_;
  /// By item.
  std::vector<Step> steps_;
};

}  // namespace kvactor::core
