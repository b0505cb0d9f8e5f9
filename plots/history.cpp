#include <cmath>

#include "spool/plots/plots.hpp"
#include "spool/plots/svg.hpp"

namespace spool {
namespace {

using detail::Colour;
using detail::Svg;
namespace colours = detail::colours;

constexpr double panel_width = 420;
constexpr double panel_height = 300;

struct Curve {
  std::string_view label{};
  Colour colour{};
  std::vector<double> epochs{};  ///< from 1
  std::vector<double> values{};
};

/// Maps the values from `low` to `high` onto the pixels from `start` to `end`.
struct Axis {
  double low, high, start, end;

  double operator()(double value) const { return std::lerp(start, end, (value - low) / (high - low)); }
};

/// 1, 2 or 5 times a power of ten, for at most `count` steps over `span`.
double round_step(double span, double count) {
  const double power = std::pow(10, std::floor(std::log10(span / count)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power * count >= span) return factor * power;
  }
  return 10 * power;
}

/// The least and the greatest of what can be drawn, apart even if all are equal.
std::pair<double, double> range_of(const std::vector<Curve>& curves, std::vector<double> Curve::*numbers) {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (const Curve& curve : curves) {
    for (const double number : curve.*numbers) {
      low = std::min(low, number);
      high = std::max(high, number);
    }
  }
  if (low > high) return {0, 1};
  if (high - low > 1e-4 * std::abs(high) + 1e-30) return {low, high};
  const double margin = std::abs(low) < 1e-30 ? 1 : std::abs(low) / 10;
  return {low - margin, high + margin};
}

std::vector<Curve> curves_of(const History& history, const std::string& name) {
  std::vector<Curve> curves;
  const auto add = [&](const std::string& key, Curve curve) {
    if (!history.contains(key)) return;
    for (std::size_t i = 0; i < history[key].size(); ++i) {
      if (!std::isfinite(static_cast<float>(history[key][i]))) continue;
      curve.epochs.push_back(history.epochs(key)[i] + 1);
      curve.values.push_back(history[key][i]);
    }
    if (!curve.values.empty()) curves.push_back(std::move(curve));
  };
  add(name, {"training", colours::blue});
  add("val_" + name, {"validation", colours::orange});
  return curves;
}

void draw_panel(Svg& svg, double left, double top, const std::string& name,
                const std::vector<Curve>& curves) {
  const auto [first, last] = range_of(curves, &Curve::epochs);
  const auto [least, greatest] = range_of(curves, &Curve::values);
  const double step = round_step(greatest - least, 6);
  const Axis x{first, last, left + 64, left + panel_width - 24};
  const Axis y{std::floor(least / step) * step, std::ceil(greatest / step) * step, top + panel_height - 48,
               top + 62};

  const int decimals = std::max(0, static_cast<int>(-std::floor(std::log10(step))));
  for (long tick = std::lround(y.low / step); tick <= std::lround(y.high / step); ++tick) {
    const double value = static_cast<double>(tick) * step;
    const bool is_short = decimals <= 4 && std::abs(value) < 1e6;
    svg.path(fmt::format("M{} {:.1f}H{}", x.start, y(value), x.end), colours::faint);
    svg.text(x.start - 8, y(value),
             is_short ? fmt::format("{:.{}f}", value, decimals) : fmt::format("{:.5g}", value),
             {"end", colours::grey, 11});
  }
  const double stride = std::max(1.0, round_step(last - first, 10));
  for (double epoch = std::ceil(first / stride) * stride; epoch <= last; epoch += stride) {
    svg.text(x(epoch), y.start + 14, fmt::format("{:.0f}", epoch), {"middle", colours::grey, 11});
  }
  svg.text((x.start + x.end) / 2, y.start + 32, "epoch", {"middle", colours::grey});
  svg.text(x.start, top + 22, name, {.size = 14, .bold = true});

  for (double legend = x.start; const Curve& curve : curves) {
    std::string line;
    for (std::size_t i = 0; i < curve.values.size(); ++i) {
      line += fmt::format("{}{:.1f} {:.1f}", i == 0 ? 'M' : 'L', x(curve.epochs[i]), y(curve.values[i]));
    }
    svg.path(line, curve.colour, 2);
    svg.box(x(curve.epochs.back()) - 3.5, y(curve.values.back()) - 3.5, 7, 7, curve.colour, 3.5);

    const std::string label = fmt::format("{} {:#.4g}", curve.label, curve.values.back());
    svg.box(legend, top + 38.5, 7, 7, curve.colour, 3.5);
    svg.text(legend + 12, top + 42, label, {.colour = curve.colour});
    legend += Svg::width_of(label) + 12;
  }
}

}  // namespace

void plot_history(const History& history, const std::filesystem::path& to_file) {
  std::vector<std::string> names = history.names();
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with("val_") && history.contains(name.substr(4));
  });
  if (names.empty()) fail("plot_history: the history has no epochs");

  const Index columns = names.size() == 4 ? 2 : std::min<Index>(std::ssize(names), 3);
  Svg svg(static_cast<double>(columns) * panel_width,
          static_cast<double>(ceil_div(std::ssize(names), columns)) * panel_height);
  for (Index panel = 0; const std::string& name : names) {
    const Index row = panel / columns;
    const Index column = panel++ % columns;
    draw_panel(svg, static_cast<double>(column) * panel_width, static_cast<double>(row) * panel_height, name,
               curves_of(history, name));
  }
  svg.save(to_file);
}

}  // namespace spool
