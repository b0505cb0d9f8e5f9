#pragma once

// What the built-in layers are made of. Programs do not need it: a layer of your own is a LayerBase.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "spool/layers/layer.hpp"

namespace spool::layers {

/// The base of the layers that Keras has too. Unless a class says otherwise, it takes one input, keeps its
/// shape and treats each sample alone. output_shape() checks each input before call() sees it, and fields()
/// checks the options, at construction and on loading.
class BuiltinLayer : public LayerBase {
 public:
  /// `options` has a `name` and, if the layer has weights, `trainable`.
  template <class Options>
  BuiltinLayer(std::string class_name, const Options& options)
      : LayerBase({options.name, is_trainable(options)}), class_name_(std::move(class_name)) {}

  std::string class_name() const override { return class_name_; }
  std::string keras_module() const override { return "keras.layers"; }
  bool is_samplewise() const override { return true; }
  void validate() override;

  Shape output_shape(const Shape& input) const override { return input; }
  std::vector<Shape> output_shapes(std::span<const Shape> inputs) const override;
  Tensor call(const Tensor& x, bool training) const override { return run_block_part(x, training); }
  std::vector<Tensor> call_all(std::span<const Tensor> inputs, bool training) const override;

 private:
  static bool is_trainable(const auto& options) {
    if constexpr (requires { options.trainable; }) return options.trainable;
    return true;
  }

  std::string class_name_;
};

/// A built-in layer that keeps its options struct.
template <class Options>
class Builtin : public BuiltinLayer {
 public:
  Builtin(std::string class_name, const Options& options)
      : BuiltinLayer(std::move(class_name), options), options_(options) {}

 protected:
  Options options_;
};

/// A built-in layer without weights that works across the axes in its option `axis`.
class AcrossAxes : public BuiltinLayer {
 public:
  AcrossAxes(std::string class_name, const auto& options)
      : BuiltinLayer(std::move(class_name), options), axis_(options.axis) {}

  void fields(Fields& field) override;
  void build(const Shape& input) override { rank_ = input.rank(); }
  Shape output_shape(const Shape& input) const override;
  bool is_samplewise() const override;

 protected:
  Ints axis_;
  int rank_ = 0;
};

// Rules for options: `field("units", units_, positive)`.

void positive(std::string_view option, Index value);
void not_negative(std::string_view option, double value);
void not_empty(std::string_view option, const Ints& values);
void in_lower_case(std::string_view option, std::string& name);
/// Leaves a positive size for each of `rank` axes.
inline auto per_axis(int rank) {
  return [rank](std::string_view option, Ints& sizes) { sizes = sizes.per_axis(option, rank); };
}
/// Lists Keras's `data_format`, which must be "channels_last".
void channels_last(Fields& field);

// Rules for inputs.

/// Refuses an input without `spatial_rank` axes between those of the batch and the channels.
void expect_spatial_rank(const Shape& input, int spatial_rank);
/// Refuses an input whose rank gives `axes` another meaning than the one that the layer was built for.
void expect_same_axes(const Shape& input, const Ints& axes, int built_rank);
/// The size of `axis`, which must be known, and equal `built_for` unless that is None.
Index known_size(const Shape& input, int axis, Index built_for = None);

/// Makes the layers of one class for files to fill in, as copies of a `model` with any valid options.
struct Blank {
  template <std::derived_from<BuiltinLayer> T>
  Blank(const T& model) : class_name(model.class_name()), make([model] { return Layer(T(model)); }) {}

  std::string class_name;
  std::function<Layer()> make;
};

// Each source file lists the classes in it.

using Family = std::vector<Blank>;
Family activation_family();
Family convolution_family();
Family core_family();
Family image_family();
Family input_family();
Family merging_family();
Family normalization_family();
Family pooling_family();
Family reshaping_family();

}  // namespace spool::layers
