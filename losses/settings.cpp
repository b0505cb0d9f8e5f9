// The names and options of the losses, and their form in a file.

#include "spool/config/keras_object.hpp"
#include "spool/losses/losses.hpp"
#include "spool/tensor/names.hpp"

namespace spool::losses {
namespace {

struct Names {
  std::string_view class_name;
  std::string_view function;
  std::string_view alias;
};

/// In the order of Loss::Kind.
constexpr std::array<Names, 6> all_names{{
    {"SparseCategoricalCrossentropy", "sparse_categorical_crossentropy", ""},
    {"CategoricalCrossentropy", "categorical_crossentropy", ""},
    {"BinaryCrossentropy", "binary_crossentropy", "bce"},
    {"MeanSquaredError", "mean_squared_error", "mse"},
    {"MeanAbsoluteError", "mean_absolute_error", "mae"},
    {"Huber", "huber", "huber_loss"},
}};

/// In the order of Loss::Reduction.
constexpr std::array<std::string_view, 5> reductions{"sum_over_batch_size", "mean", "sum",
                                                     "mean_with_sample_weight", "none"};

std::optional<std::size_t> position_of(std::string_view name) {
  const std::string wanted = lower_case(name);
  for (std::size_t i = 0; i < all_names.size() && !wanted.empty(); ++i) {
    const auto& [class_name, function, alias] = all_names[i];
    if (wanted == lower_case(class_name) || wanted == function || wanted == alias) return i;
  }
  return {};
}

std::size_t find_loss(std::string_view name) {
  if (const auto found = position_of(name)) return *found;
  std::vector<std::string_view> valid(all_names.size());
  std::ranges::transform(all_names, valid.begin(), &Names::function);
  return find_name("loss", name, valid);
}

}  // namespace

bool Loss::is_name(std::string_view name) { return position_of(name).has_value(); }

Loss::Loss(std::string_view name)
    : Loss(static_cast<Kind>(find_loss(name)), {false, 0, HuberOptions().delta},
           {.name = std::string(name)}) {}

Loss::Loss(Kind kind, const Parameters& parameters, const LossOptions& options)
    : kind_(kind),
      parameters_(parameters),
      reduction_(static_cast<Reduction>(
          find_name("reduction", options.reduction, {reductions.begin(), reductions.end()}))),
      name_(options.name) {
  if (name_.empty()) {
    name_ = kind == Kind::custom ? "custom_loss" : all_names.at(static_cast<std::size_t>(kind)).function;
  }
  if (!(parameters.label_smoothing >= 0 && parameters.label_smoothing <= 1)) {
    fail("{}: label_smoothing must lie between 0 and 1; received {}", name_, parameters.label_smoothing);
  }
  if (kind == Kind::huber && !(parameters.delta > 0)) {
    fail("{}: delta must be positive; received {}", name_, parameters.delta);
  }
}

void Loss::fields(Fields& field) {
  Config reduction = reductions.at(static_cast<std::size_t>(reduction_));
  field("name", name_);
  field("reduction", reduction);
  if (kind_ <= Kind::binary) field("from_logits", parameters_.from_logits);
  if (kind_ == Kind::categorical || kind_ == Kind::binary)
    field("label_smoothing", parameters_.label_smoothing);
  if (kind_ == Kind::sparse) field.only("label_smoothing", 0);
  if (kind_ == Kind::huber) field("delta", parameters_.delta);
  field.only("axis", -1);
  field.ignore("dtype");
  *this = Loss(kind_, parameters_, {reduction.is_null() ? "none" : reduction.text(), name_});
}

Config to_config(const Loss& loss) {
  if (loss.kind_ == Loss::Kind::custom) return keras_function("custom_loss");
  return keras_object("keras.losses", all_names.at(static_cast<std::size_t>(loss.kind_)).class_name,
                      Fields::write([copy = loss](Fields& field) mutable { copy.fields(field); }));
}

Loss loss_from_config(const Config& config) {
  if (config.is_text()) return config.text();
  Loss loss(keras_name(config));
  if (config["class_name"] == "function") return loss;
  Fields::read(config.at("config"), [&](Fields& field) { loss.fields(field); });
  return loss;
}

}  // namespace spool::losses
