#include "spool/training/progress.hpp"

#include <utility>

#include "spool/tensor/output.hpp"

namespace spool {
namespace {

constexpr Index bar_width = 10;
constexpr std::chrono::milliseconds between_draws{50};
constexpr std::string_view erase_line = "\r\x1b[K";
// A line that wraps cannot be erased, so the terminal is told to cut the bar at its edge.
constexpr std::string_view stop_wrapping = "\x1b[?7l";
constexpr std::string_view resume_wrapping = "\x1b[?7h";

std::string duration_text(double seconds) {
  if (seconds >= 120) return fmt::format("{:.0f}m", seconds / 60);
  if (seconds >= 1) return fmt::format("{:.1f}s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.0f}ms", seconds * 1e3) : fmt::format("{:.0f}us", seconds * 1e6);
}

}  // namespace

Progress::Progress(int verbose, std::string title, std::optional<Index> steps, Index first_step)
    : verbose_(verbose),
      animated_(verbose == 1 && detail::prints_to_terminal()),
      title_(std::move(title)),
      steps_(steps),
      first_step_(first_step),
      step_(first_step) {
  if (verbose < 0 || verbose > 2) fail("verbose must be 0, 1 or 2; received {}", verbose);
}

Progress::~Progress() {
  if (drawn_) detail::draw("\n");
}

void Progress::show_only_if_slow() {
  if (verbose_ != 1) return;
  only_if_slow_ = true;
  next_draw_ = start_ + std::chrono::seconds(1);
}

std::string Progress::line(const Logs& logs, bool finished) const {
  using Seconds = std::chrono::duration<double>;
  const auto taken = static_cast<double>(std::max<Index>(1, step_ - first_step_));
  const double each = Seconds(last_step_ - start_).count() / taken;

  std::string text = fmt::format("{} - {}/", title_, step_);
  if (finished) {
    text += fmt::format("{} - {} - {}/step", step_, duration_text(Seconds(Clock::now() - start_).count()),
                        duration_text(each));
  } else if (steps_ >= step_) {
    // Short, so that the loss and a metric fit in 80 columns.
    const std::string filled(static_cast<std::size_t>(bar_width * step_ / *steps_), '=');
    text += fmt::format("{} [{:<{}}] {} left", *steps_, filled, bar_width,
                        duration_text(each * static_cast<double>(*steps_ - step_)));
  } else {
    text += "?";
  }
  return logs.begin() == logs.end() ? text : fmt::format("{} - {}", text, logs);
}

void Progress::advance(const Logs& logs) {
  ++step_;
  if (verbose_ == 0) return;
  last_step_ = Clock::now();
  if (!animated_ || last_step_ < next_draw_) return;
  next_draw_ = last_step_ + between_draws;
  detail::draw(fmt::format("{}{}{}{}", erase_line, stop_wrapping, line(logs, false), resume_wrapping));
  drawn_ = true;
}

void Progress::finish(const Logs& logs) {
  if (verbose_ == 0 || (only_if_slow_ && !drawn_)) return;
  if (std::exchange(drawn_, false)) detail::draw(erase_line);
  detail::print(line(logs, true));
}

}  // namespace spool
