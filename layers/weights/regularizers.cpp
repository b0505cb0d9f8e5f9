#include "spool/layers/weights/regularizers.hpp"

#include <cmath>

#include "spool/autograd/ops.hpp"
#include "spool/config/keras_object.hpp"
#include "spool/tensor/names.hpp"

namespace spool {

Regularizer::Regularizer(std::string_view name)
    : Regularizer(parse_name<Regularizer>("regularizer", name,
                                          {{"l1", regularizers::L1()}, {"l2", regularizers::L2()}})) {}

Regularizer::Regularizer(double l1, double l2) : l1_(l1), l2_(l2) {
  if (!std::isfinite(l1 + l2) || l1 < 0 || l2 < 0) {
    fail("a regularizer's factors must be finite and not negative; received l1={}, l2={}", l1, l2);
  }
}

Tensor Regularizer::operator()(const Tensor& weight) const {
  const auto squares = [&] { return l2_ * ops::sum(ops::square(weight)); };
  if (l1_ == 0) return squares();
  const Tensor magnitudes = l1_ * ops::sum(ops::abs(weight));
  return l2_ == 0 ? magnitudes : magnitudes + squares();
}

Config to_config(const Regularizer& regularizer) {
  if (!regularizer) return {};
  Config factors = Config::dict();
  if (regularizer.l1() != 0) factors.set("l1", regularizer.l1());
  if (regularizer.l2() != 0) factors.set("l2", regularizer.l2());
  const std::string class_name =
      std::string(regularizer.l1() != 0 ? "L1" : "") + (regularizer.l2() != 0 ? "L2" : "");
  return keras_object("keras.regularizers", class_name, std::move(factors));
}

void from_config(const Config& config, Regularizer& regularizer) {
  if (config.is_null() || config.is_text()) {
    regularizer = config.is_null() ? Regularizer() : Regularizer(config.text());
    return;
  }
  find_name("the class", keras_name(config), {"L1", "L2", "L1L2"});
  double l1 = 0;
  double l2 = 0;
  Fields::read(config.at("config"), [&](Fields& field) {
    field("l1", l1);
    field("l2", l2);
  });
  regularizer = regularizers::L1L2(l1, l2);
}

}  // namespace spool
