#include "kvactor/config.hpp"

#include "core/observe/log.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/config/json.hpp"
#include "runtime/config/layer.hpp"
#include "runtime/config/toml.hpp"

namespace kvactor {
namespace {

using config::Node;
using detail::without_exceptions;

Result<Config> read(Result<Node> (*parse)(std::string_view, std::string_view),
                    std::string_view text, std::string_view source) noexcept {
  return without_exceptions([&]() -> Result<Config> {
    const auto root = parse(text, source);
    if (!root) return root.status();
    return config::read_layer(*root, source);
  });
}

Result<std::string> write(std::string (*print)(const Node&), const Config& layer,
                          config::Sizes sizes) noexcept {
  return without_exceptions([&]() -> Result<std::string> {
    config::Settings checked;
    if (auto status = config::apply_layer(layer, checked); !status) return status;
    return print(config::write_layer(layer, sizes));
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
    Config whole = config::to_layer(*settings);
    whole.standalone = true;
    return whole;
  });
}

Result<std::string> Config::to_json() const noexcept {
  return write(config::print_json, *this, config::Sizes::in_bytes);
}

Result<std::string> Config::to_toml() const noexcept {
  return write(config::print_toml, *this, config::Sizes::with_units);
}

}  // namespace kvactor
