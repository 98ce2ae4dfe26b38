#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/model/item.hpp"
#include "core/model/selection.hpp"
#include "kvactor/report.hpp"
#include "kvactor/result.hpp"

namespace kvactor::core {

/// Folds the codes of parts into one code for each block. Every block starts out `skipped`.
class Tally {
 public:
  Tally() = default;
  explicit Tally(std::size_t blocks) : codes_(blocks, Code::skipped) {}

  /// Keeps the stronger of `code` and the block's code so far. A failure is strongest, then come
  /// `being_written`, `ok`, `already_stored` and `skipped`.
  void record(std::size_t block, Code code);
  void record(std::span<const Item> items, std::span<const Code> codes);

  /// Like `record`, except that one `ok` part makes its block `ok`.
  void record_any(std::span<const Item> items, std::span<const Code> codes);

  /// Fails the blocks from `first_block` on, apart from those that the selection skips.
  void fail_from(std::size_t first_block, const Selection& selection, Code code);

  [[nodiscard]] std::vector<Code>& codes() { return codes_; }
  /// How many leading blocks are `skipped`, `already_stored` or `being_written`.
  [[nodiscard]] std::size_t known_blocks() const;

  /// `ok`, or the code of the first failed block with a message that explains it.
  [[nodiscard]] Status first_failure() const;
  Report take_report();

 private:
  [[nodiscard]] std::size_t good_blocks() const;

  std::vector<Code> codes_;
};

/// Makes `ok` each of `codes` that is `ok` in `others`, which may be shorter.
void add_successes(std::span<Code> codes, std::span<const Code> others);

/// Says in words what a code means for a block or an operation.
const char* explain(Code code);

/// Makes a status of `code`, with `explain(code)` as its message.
inline Status explained(Code code) {
  return {code, explain(code)};
}

}  // namespace kvactor::core
