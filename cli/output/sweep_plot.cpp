#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include "app/output/figures.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/xml_text.hpp"

namespace kvactor::cli {
namespace {

constexpr double width = 860;
constexpr double height = 520;
constexpr double plot_left = 70;
constexpr double plot_right = width - 50;
constexpr double plot_top = 104;
constexpr double plot_bottom = height - 78;
constexpr double label_width = 62;
constexpr std::size_t name_characters = 48;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
constexpr std::array policy_colours{"#D55E00", "#0072B2", "#009E73", "#CC79A7"};
constexpr const char* optimum_colour = "#444444";
constexpr const char* grid_colour = "#E2E2E2";

/// Capacity on a logarithmic axis, and the hit ratio from 0 to a round number.
class Plot {
 public:
  explicit Plot(const Sweep& sweep) : sweep_(sweep) {
    const double highest = 100 * sweep.ratio(sweep.possible_hits());
    for (const int step : {20, 10, 5, 2, 1}) {
      if (highest <= 8 * step) step_percent_ = step;
    }
    steps_ = std::max(1, static_cast<int>(std::ceil(highest / step_percent_)));
  }

  std::string draw(std::string_view trace_name) {
    svg_ = fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(font-family="sans-serif" font-size="12" fill="#222222">)"
        "\n"
        R"(<rect width="{0}" height="{1}" fill="white"/>)"
        "\n",
        width, height);
    text(plot_left, 30, R"(font-size="17" font-weight="bold")",
         "Hit ratio by capacity: " + xml_text(trace_name, name_characters));
    text(plot_left, 50, "",
         fmt::format("{} requests, {} blocks, {} distinct. Unlimited room hits {:.2f}%.",
                     app::grouped(sweep_.requests), app::grouped(sweep_.blocks),
                     app::grouped(sweep_.distinct_blocks),
                     100 * sweep_.ratio(sweep_.possible_hits())));
    draw_ratio_axis();
    draw_capacity_axis();
    for (std::size_t curve = 0; curve < sweep_.curves.size(); ++curve) draw_curve(curve);
    return svg_ + "</svg>\n";
  }

 private:
  [[nodiscard]] double x_of(std::uint64_t blocks) const {
    const auto least = static_cast<double>(sweep_.capacities_blocks.front());
    const auto most = static_cast<double>(sweep_.capacities_blocks.back());
    if (least == most) return (plot_left + plot_right) / 2;
    return plot_left + (plot_right - plot_left) * std::log(static_cast<double>(blocks) / least) /
                           std::log(most / least);
  }

  [[nodiscard]] double y_of(double percent) const {
    return plot_bottom - (plot_bottom - plot_top) * percent / (steps_ * step_percent_);
  }

  void text(double x, double y, std::string_view attributes, std::string_view content) {
    svg_ +=
        fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes, content);
  }

  void line(double x1, double y1, double x2, double y2, std::string_view stroke) {
    svg_ += fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" {}/>\n", x1, y1, x2, y2, stroke);
  }

  void draw_ratio_axis() {
    for (int step = 0; step <= steps_; ++step) {
      const double y = y_of(step * step_percent_);
      line(plot_left, y, plot_right, y,
           fmt::format("stroke=\"{}\"", step == 0 ? "#888888" : grid_colour));
      text(plot_left - 8, y + 4, R"(text-anchor="end")", fmt::format("{}%", step * step_percent_));
    }
    const double middle = (plot_top + plot_bottom) / 2;
    text(20, middle, fmt::format("text-anchor=\"middle\" transform=\"rotate(-90 20 {})\"", middle),
         "Hit ratio");
  }

  /// Draws the labels from the right, and leaves out those that would overlap.
  void draw_capacity_axis() {
    constexpr std::string_view centred = R"(text-anchor="middle")";
    double last_x = std::numeric_limits<double>::infinity();
    for (std::size_t i = sweep_.capacities_blocks.size(); i-- != 0;) {
      const std::uint64_t blocks = sweep_.capacities_blocks[i];
      const double x = x_of(blocks);
      const double digits = static_cast<double>(app::grouped(blocks).size());
      if (last_x - x < std::max(label_width, 8 * digits)) continue;
      last_x = x;
      line(x, plot_top, x, plot_bottom + 4, fmt::format("stroke=\"{}\"", grid_colour));
      text(x, plot_bottom + 18, centred, app::grouped(blocks));
      text(x, plot_bottom + 34, R"(text-anchor="middle" fill="#666666" font-size="11")",
           app::rounded_size(blocks * sweep_.block_bytes));
    }
    text((plot_left + plot_right) / 2, height - 16, centred,
         fmt::format("Capacity in blocks, and in bytes at {} a block (logarithmic)",
                     app::rounded_size(sweep_.block_bytes)));
  }

  void draw_curve(std::size_t index) {
    const Sweep::Curve& curve = sweep_.curves[index];
    const bool is_optimum = index + 1 == sweep_.curves.size();
    const char* colour =
        is_optimum ? optimum_colour : policy_colours.at(index % policy_colours.size());
    const std::string stroke = fmt::format(R"(fill="none" stroke="{}" stroke-width="2"{})", colour,
                                           is_optimum ? R"( stroke-dasharray="6 4")" : "");
    std::string points;
    for (std::size_t i = 0; i < curve.hit_blocks.size(); ++i) {
      const std::uint64_t blocks = sweep_.capacities_blocks[i];
      const double percent = 100 * sweep_.ratio(curve.hit_blocks[i]);
      points += fmt::format("{:.1f},{:.1f} ", x_of(blocks), y_of(percent));
      svg_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}">)"
                          "<title>{}: {:.2f}% with {} blocks</title></circle>\n",
                          x_of(blocks), y_of(percent), colour, curve.name, percent,
                          app::grouped(blocks));
    }
    svg_ += fmt::format("<polyline points=\"{}\" {}/>\n", points, stroke);

    const double legend_x = plot_left + 120 * static_cast<double>(index);
    line(legend_x, plot_top - 24, legend_x + 26, plot_top - 24, stroke);
    text(legend_x + 32, plot_top - 20, "", is_optimum ? "offline optimum" : curve.name);
  }

  const Sweep& sweep_;
  int step_percent_ = 1;
  int steps_ = 1;
  std::string svg_;
};

}  // namespace

std::string sweep_svg(const Sweep& sweep, std::string_view trace_name) {
  return Plot(sweep).draw(trace_name);
}

}  // namespace kvactor::cli
