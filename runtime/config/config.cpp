#include "kvactor/config.hpp"

#include "core/observe/log.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/config/fields.hpp"
#include "runtime/config/secrets.hpp"

namespace kvactor {
namespace {

using config::Node;
using detail::without_exceptions;

Result<Config> read(Result<Node> (*parse)(std::string_view, std::string_view),
                    std::string_view text, std::string_view source) noexcept {
  return without_exceptions([&]() -> Result<Config> {
    const auto root = parse(text, source);
    if (!root) return root.status();
    Config config;
    if (auto status = config::read_document(*root, source, config); !status) return status;
    return config;
  });
}

Result<std::string> write(std::string (*print)(const Node&), const Config& layer,
                          config::Sizes sizes) noexcept {
  return without_exceptions([&]() -> Result<std::string> {
    Config checked;
    if (auto status = config::read_config(layer, checked); !status) return status;
    return print(config::write_document(config::with_secrets_hidden(layer), sizes));
  });
}

}  // namespace

Result<Config> Config::from_json(std::string_view text) noexcept {
  return read(config::parse_json, text, "JSON configuration");
}

Result<Config> Config::from_toml(std::string_view text) noexcept {
  return read(config::parse_toml, text, "TOML configuration");
}

Result<Config> Config::effective() const noexcept {
  return without_exceptions([&]() -> Result<Config> {
    const auto settings = config::resolve(*this);
    if (!settings) return settings.status();
    for (const std::string& warning : settings->warnings) core::log(LogLevel::warning, warning);
    return config::to_config(*settings);
  });
}

Result<std::string> Config::to_json() const noexcept {
  return write(config::print_json, *this, config::Sizes::in_bytes);
}

Result<std::string> Config::to_toml() const noexcept {
  return write(config::print_toml, *this, config::Sizes::with_units);
}

}  // namespace kvactor
