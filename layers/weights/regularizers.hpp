#pragma once

#include <string_view>

#include "spool/config/config.hpp"

namespace spool {

/// A penalty on a weight that training adds to the loss: `l1 * sum(|w|) + l2 * sum(w * w)`. It is one of
/// spool::regularizers, or "l1" or "l2" with the factor 0.01.
class Regularizer {
 public:
  /// No penalty.
  Regularizer() = default;
  Regularizer(std::string_view name);
  Regularizer(const char* name) : Regularizer(std::string_view(name)) {}

  explicit operator bool() const { return l1_ != 0 || l2_ != 0; }
  double l1() const { return l1_; }
  double l2() const { return l2_; }
  /// The penalty, a scalar.
  Tensor operator()(const Tensor& weight) const;

 protected:
  Regularizer(double l1, double l2);

 private:
  double l1_ = 0;
  double l2_ = 0;
};

Config to_config(const Regularizer& regularizer);
void from_config(const Config& config, Regularizer& regularizer);

namespace regularizers {

struct L1 : Regularizer {
  explicit L1(double l1 = 0.01) : Regularizer(l1, 0) {}
};
struct L2 : Regularizer {
  explicit L2(double l2 = 0.01) : Regularizer(0, l2) {}
};
struct L1L2 : Regularizer {
  explicit L1L2(double l1 = 0, double l2 = 0) : Regularizer(l1, l2) {}
};

}  // namespace regularizers
}  // namespace spool
