#include "tests/soak/footprint.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>

namespace kvactor::soak {
namespace {

namespace fs = std::filesystem;

std::uint64_t entries_in(const fs::path& folder) {
  std::uint64_t count = 0;
  std::error_code gone;
  for (fs::directory_iterator entry(folder, gone), end; entry != end; entry.increment(gone))
    ++count;
  return count;
}

std::uint64_t lines_in(const fs::path& path) {
  std::uint64_t count = 0;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) ++count;
  return count;
}

std::uint64_t anonymous_bytes(const fs::path& status) {
  std::ifstream file(status);
  for (std::string word; file >> word;) {
    if (std::uint64_t count = 0; word == "RssAnon:" && file >> count) return count * 1_KiB;
  }
  return 0;
}

Range range_of(std::span<const Footprint> samples, std::size_t resource) {
  std::vector<std::uint64_t> values;
  for (const Footprint& sample : samples) values.push_back(sample.at(resource));
  std::ranges::sort(values);
  return {values.at(values.size() / 10), values.at(values.size() * 9 / 10)};
}

}  // namespace

Footprint measure(pid_t process, std::uint64_t heap_bytes) {
  const fs::path folder = "/proc/" + std::to_string(process);
  return {heap_bytes, anonymous_bytes(folder / "status"), entries_in(folder / "fd"),
          entries_in(folder / "task"), lines_in(folder / "maps")};
}

Trends trends_of(const std::vector<Footprint>& samples) {
  const std::size_t third = samples.size() / 3;
  const std::span all(samples);
  Trends trends;
  for (std::size_t at = 0; at < trends.size(); ++at) {
    trends.at(at) = {range_of(all.subspan(third, third), at), range_of(all.last(third), at)};
  }
  return trends;
}

}  // namespace kvactor::soak
