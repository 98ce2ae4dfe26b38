#include "cli/commands/doctor_command.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "app/output/table.hpp"
#include "cli/commands/doctor_checks.hpp"
#include "core/observe/log.hpp"

namespace kvactor::cli {
namespace {

using Json = nlohmann::ordered_json;

const char* name_of(Finding::Verdict verdict) {
  constexpr std::array names{"ok", "skipped", "warning", "failed"};
  return names.at(static_cast<std::size_t>(verdict));
}

}  // namespace

int run_doctor(const Config& config, bool json) {
  const std::vector<Finding> findings = examine(config);
  const bool has_passed =
      std::ranges::count(findings, Finding::Verdict::failed, &Finding::verdict) == 0;
  Json checks = Json::array();
  std::vector<app::Cells> lines;
  for (const auto& [check, verdict, detail, remedy] : findings) {
    const std::string shown = core::printable(detail);
    checks.push_back(
        {{"name", check}, {"verdict", name_of(verdict)}, {"detail", shown}, {"remedy", remedy}});
    lines.push_back({check, name_of(verdict), shown});
    if (!remedy.empty()) lines.push_back({"", "", "-> " + remedy});
  }
  fmt::print("{}", json ? Json{{"ok", has_passed}, {"checks", checks}}.dump() + "\n"
                        : app::table("<<<", lines));
  if (has_passed) return 0;
  return findings.front().verdict == Finding::Verdict::failed ? 2 : 1;
}

}  // namespace kvactor::cli
