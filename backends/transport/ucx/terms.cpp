#include "backends/transport/ucx/terms.hpp"

#include <utility>
#include <vector>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "backends/transport/ucx/address.hpp"

namespace kvactor::backends::ucx {

std::string encode_terms(const Terms& terms) {
  return fmt::format("{} {} {} {}", terms.version, terms.stream[0], terms.stream[1],
                     encode_address(terms.worker));
}

std::optional<Terms> decode_terms(std::string_view text) {
  const std::vector<std::string> words = absl::StrSplit(std::string(text), ' ');
  StreamId stream{};
  if (words.size() != 4 || words[0].size() > 8 ||
      words[0].find_first_not_of("0123456789.") != std::string::npos ||
      !absl::SimpleAtoi(words[1], &stream[0]) || !absl::SimpleAtoi(words[2], &stream[1])) {
    return std::nullopt;
  }
  auto worker = decode_address(words[3]);
  if (!worker) return std::nullopt;
  return Terms{words[0], stream, *std::move(worker)};
}

}  // namespace kvactor::backends::ucx
