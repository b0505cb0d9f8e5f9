#pragma once

// The formulas behind the built-in metrics.

#include "spool/metrics/metrics.hpp"

namespace spool::metrics {

/// How targets give a class.
enum class Targets { numbers, one_hot };

FormulaPointer any_accuracy();
FormulaPointer binary_accuracy(double threshold);
FormulaPointer class_accuracy(Targets targets);
FormulaPointer top_k_accuracy(Targets targets, Index k);
FormulaPointer mean_loss(const losses::Loss& loss, std::optional<bool> higher_is_better);
FormulaPointer root_mean_squared_error();

FormulaPointer precision(const ThresholdOptions& options);
FormulaPointer recall(const ThresholdOptions& options);
FormulaPointer area_under_curve(const AUCOptions& options);

/// `part / whole`, or 0 if there is no whole.
inline double share(double part, double whole) { return whole == 0 ? 0 : part / whole; }

}  // namespace spool::metrics
