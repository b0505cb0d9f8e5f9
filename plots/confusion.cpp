#include <cmath>
#include <numeric>

#include "spool/autograd/ops/reduce.hpp"
#include "spool/plots/plots.hpp"
#include "spool/plots/svg.hpp"

namespace spool {
namespace {

using detail::Svg;
namespace colours = detail::colours;

Index scores_in(const Tensor& values) { return values.rank() == 2 ? values.shape()[1] : 1; }

/// `may_be_score` says whether a lone number from 0 to 1 may be a sigmoid's output.
std::vector<Index> classes_of(std::string_view what, const Tensor& values, bool may_be_score) {
  if (values.rank() != 1 && values.rank() != 2) {
    fail("confusion_matrix: {} must be (samples,) or (samples, classes); received {}", what, values.shape());
  }
  if (scores_in(values) != 1) return ops::argmax(values, {.axis = 1}).to_vector<Index>();
  std::vector<Index> classes;
  for (double value : values.to_vector()) {
    if (may_be_score && value > 0 && value < 1) value = value > 0.5 ? 1 : 0;
    if (!(value >= 0 && value < max_confusion_classes && value == std::floor(value))) {
      fail("confusion_matrix: {} must be whole numbers from 0 to {}; row {} has {}", what,
           max_confusion_classes - 1, classes.size(), value);
    }
    classes.push_back(static_cast<Index>(value));
  }
  return classes;
}

}  // namespace

Tensor confusion_matrix(const Tensor& labels, const Tensor& predictions, Index num_classes) {
  const std::vector<Index> truth = classes_of("labels", labels, false);
  const std::vector<Index> guess = classes_of("predictions", predictions, true);
  if (truth.size() != guess.size() || truth.empty()) {
    fail("confusion_matrix: needs a prediction for each label; received the shapes {} and {}", labels.shape(),
         predictions.shape());
  }
  const Index seen = std::max({Index{2}, scores_in(labels), scores_in(predictions),
                               1 + *std::max_element(truth.begin(), truth.end()),
                               1 + *std::max_element(guess.begin(), guess.end())});
  const Index classes = num_classes == 0 ? seen : num_classes;
  if (classes < seen) fail("confusion_matrix: the data has {} classes, but {} were named", seen, classes);
  if (classes > max_confusion_classes)
    fail("confusion_matrix: {} classes pass the limit of {}", classes, max_confusion_classes);

  Tensor matrix = Tensor::full({classes, classes}, 0, DType::int32);
  for (std::size_t i = 0; i < truth.size(); ++i)
    ++matrix.mutable_data<std::int32_t>()[truth[i] * classes + guess[i]];
  return matrix;
}

void plot_confusion_matrix(const Tensor& labels, const Tensor& predictions,
                           const std::filesystem::path& to_file, const ConfusionPlotOptions& options) {
  const Tensor matrix = confusion_matrix(labels, predictions, std::ssize(options.class_names));
  std::vector<std::string> names = options.class_names;
  while (std::ssize(names) < matrix.shape()[0]) names.push_back(std::to_string(names.size()));
  double name_width = 0;
  for (const std::string& name : names) name_width = std::max(name_width, Svg::width_of(name));

  const bool shows_counts = names.size() <= 30;
  const double cell = !shows_counts ? 14 : names.size() <= 5 ? 60 : 38;
  const double side = cell * static_cast<double>(names.size());
  const bool slanted = name_width > cell;
  const double left = name_width + 44;
  const double top = 56;
  const double bottom = top + side + (slanted ? 0.72 * name_width + 16 : 24);
  Svg svg(left + std::max(side + 64, 260.0), bottom + 32);

  double correct = 0;
  for (std::size_t row = 0; row < names.size(); ++row) {
    const std::vector<double> counts = matrix.rows(static_cast<Index>(row), 1).to_vector();
    const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
    const double offset = cell * (static_cast<double>(row) + 0.5);
    for (std::size_t column = 0; column < names.size(); ++column) {
      if (counts[column] == 0 && !shows_counts) continue;
      // The root lets rare mistakes show beside the diagonal.
      const double strength = counts[column] == 0 ? 0.03 : std::max(0.06, std::sqrt(counts[column] / total));
      const double x = left + cell * (static_cast<double>(column) + 0.5);
      const detail::Colour colour = counts[column] == 0 ? colours::grey
                                    : row == column     ? colours::blue
                                                        : colours::orange;
      svg.box(x - cell / 2 + 1, top + offset - cell / 2 + 1, cell - 2, cell - 2,
              detail::tint(colour, strength), 3);
      if (counts[column] == 0 || !shows_counts) continue;
      svg.text(x, top + offset, fmt::format("{:.0f}", counts[column]),
               {"middle", strength > 0.7 ? colours::white : colours::ink, 11});
    }
    svg.text(left - 8, top + offset, names[row], {"end"});
    svg.text(left + offset, top + side + 12, names[row],
             {.anchor = slanted ? "end" : "middle", .angle = slanted ? -45.0 : 0});
    if (total > 0)
      svg.text(left + side + 48, top + offset, fmt::format("{:.1f}%", 100 * counts[row] / total),
               {"end", colours::grey});
    correct += counts[row];
  }

  const Index samples = labels.shape()[0];
  svg.text(left, 22,
           fmt::format("{:.2f}% right of {} samples", 100 * correct / static_cast<double>(samples),
                       fmt::group_digits(samples)),
           {.size = 14, .bold = true});
  svg.text(left + side + 48, top - 10, "recall", {"end", colours::grey});
  svg.text(18, top + side / 2, "true class", {.anchor = "middle", .colour = colours::grey, .angle = -90});
  svg.text(left + side / 2, bottom + 12, "predicted class", {"middle", colours::grey});
  svg.save(to_file);
}

}  // namespace spool
