#include "spool/layers/pooling.hpp"

#include "spool/autograd/ops.hpp"
#include "spool/layers/families.hpp"

namespace spool::layers {
namespace {

enum class Combine { max, average };

/// What the three kinds share: a rank that the class fixes or, if it is 0, the input.
class Pooling : public BuiltinLayer {
 public:
  Pooling(std::string_view prefix, Combine combine, int rank, const std::string& name)
      : BuiltinLayer(fmt::format("{}{}Pooling", prefix, combine == Combine::max ? "Max" : "Average"), {name}),
        is_max_(combine == Combine::max),
        rank_(rank),
        rank_is_open_(rank == 0) {}

  /// Keras has no class of open rank, so a file names the one for the rank that the layer was built on.
  std::string class_name() const final {
    return rank_ == 0 ? BuiltinLayer::class_name() : fmt::format("{}{}D", BuiltinLayer::class_name(), rank_);
  }
  void build(const Shape& input) final { rank_ = rank_for(input); }
  Shape output_shape(const Shape& input) const final {
    expect_spatial_rank(input, rank_);
    return pooled_shape(input);
  }

 protected:
  virtual Shape pooled_shape(const Shape& input) const = 0;

  int rank_for(const Shape& input) const {
    if (!rank_is_open_) {
      expect_spatial_rank(input, rank_);
    } else if (input.rank() < 3 || input.rank() > 5) {
      fail("the input must have a batch axis, 1 to 3 spatial axes and channels; received the shape {}",
           input);
    }
    return input.rank() - 2;
  }

  bool is_max_;
  int rank_;

 private:
  bool rank_is_open_;
};

class WindowPooling final : public Pooling {
 public:
  WindowPooling(Combine combine, int rank, const Ints& pool_size, const PoolingOptions& options)
      : Pooling("", combine, rank, options.name),
        pool_size_(pool_size),
        window_{options.strides, options.padding} {}

  void fields(Fields& field) override {
    // Keras reads one integer as the size of every axis, but not a list of one.
    for (const auto& [key, sizes] : {std::pair{"pool_size", &pool_size_}, {"strides", &window_.strides}}) {
      Ints written = sizes->empty() || rank_ == 0 ? *sizes : Ints(sizes->per_axis(key, rank_));
      field(key, field.reading() ? *sizes : written);
    }
    field("padding", window_.padding);
    channels_last(field);
  }
  void validate() override {
    const int rank = rank_ != 0 ? rank_ : std::max({1, pool_size_.rank(), window_.strides.rank()});
    pool_size_.per_axis("pool_size", rank);
    if (!window_.strides.empty()) window_.strides.per_axis("strides", rank);
    if (window_.padding == Padding::causal) fail(R"(padding must be "valid" or "same"; received "causal")");
  }

  Tensor call(const Tensor& x, bool training) const override {
    rank_for(x.shape());
    pooled_shape(x.shape());
    return run_block_part(x, training);
  }
  std::optional<BlockPart> block_part() const override { return BlockPart{BlockPart::Stage::pool}; }
  void fill_block(Tensor& /*x*/, ops::Block& block, bool /*training*/) const override {
    block.pool = {is_max_, pool_size_, window_};
  }

 private:
  Shape pooled_shape(const Shape& input) const override {
    return ops::pool_shape(input, pool_size_.per_axis("pool_size", input.rank() - 2), window_);
  }

  Ints pool_size_;
  ops::PoolOptions window_;
};

class GlobalPooling final : public Pooling {
 public:
  GlobalPooling(Combine combine, int rank, const GlobalPoolingOptions& options)
      : Pooling("Global", combine, rank, options.name), keepdims_(options.keepdims) {}

  void fields(Fields& field) override {
    channels_last(field);
    field("keepdims", keepdims_);
  }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    const ops::ReduceOptions spatial{Shape{1, 2, 3}.slice(0, rank_for(x.shape())), keepdims_};
    return is_max_ ? ops::max(x, spatial) : ops::mean(x, spatial);
  }

 private:
  Shape pooled_shape(const Shape& input) const override {
    return Shape{input[0]} + Shape::filled(keepdims_ ? rank_ : 0, 1) + Shape{input[-1]};
  }

  bool keepdims_;
};

class AdaptivePooling final : public Pooling {
 public:
  AdaptivePooling(Combine combine, int rank, const Ints& output_size, const LayerOptions& options)
      : Pooling("Adaptive", combine, rank, options.name), output_size_(output_size) {}

  void fields(Fields& field) override {
    field.required("output_size", output_size_);
    channels_last(field);
  }
  void validate() override { output_size_ = output_size_.per_axis("output_size", rank_); }
  Tensor call(const Tensor& x, bool /*training*/) const override {
    rank_for(x.shape());
    return is_max_ ? ops::adaptive_max_pool(x, output_size_) : ops::adaptive_average_pool(x, output_size_);
  }

 private:
  Shape pooled_shape(const Shape& input) const override {
    return Shape{input[0]} + output_size_ + Shape{input[-1]};
  }

  Ints output_size_;
};

template <int Rank>
void add_rank(Family& family) {
  const auto add = [&](std::string_view stem, Blank make) {
    family.emplace_back(fmt::format("{}{}D", stem, Rank), make);
  };
  add("MaxPooling", blank<MaxPooling<Rank>>);
  add("AveragePooling", blank<AveragePooling<Rank>>);
  add("GlobalMaxPooling", blank<GlobalMaxPooling<Rank>>);
  add("GlobalAveragePooling", blank<GlobalAveragePooling<Rank>>);
  add("AdaptiveMaxPooling", blank<AdaptiveMaxPooling<Rank>, 1>);
  add("AdaptiveAveragePooling", blank<AdaptiveAveragePooling<Rank>, 1>);
}

}  // namespace

template <int Rank>
MaxPooling<Rank>::MaxPooling(const Ints& pool_size, const PoolingOptions& options)
    : Layer(WindowPooling(Combine::max, Rank, pool_size, options)) {}
template struct MaxPooling<0>;
template struct MaxPooling<1>;
template struct MaxPooling<2>;
template struct MaxPooling<3>;

template <int Rank>
AveragePooling<Rank>::AveragePooling(const Ints& pool_size, const PoolingOptions& options)
    : Layer(WindowPooling(Combine::average, Rank, pool_size, options)) {}
template struct AveragePooling<0>;
template struct AveragePooling<1>;
template struct AveragePooling<2>;
template struct AveragePooling<3>;

template <int Rank>
GlobalMaxPooling<Rank>::GlobalMaxPooling(const GlobalPoolingOptions& options)
    : Layer(GlobalPooling(Combine::max, Rank, options)) {}
template struct GlobalMaxPooling<0>;
template struct GlobalMaxPooling<1>;
template struct GlobalMaxPooling<2>;
template struct GlobalMaxPooling<3>;

template <int Rank>
GlobalAveragePooling<Rank>::GlobalAveragePooling(const GlobalPoolingOptions& options)
    : Layer(GlobalPooling(Combine::average, Rank, options)) {}
template struct GlobalAveragePooling<0>;
template struct GlobalAveragePooling<1>;
template struct GlobalAveragePooling<2>;
template struct GlobalAveragePooling<3>;

template <int Rank>
AdaptiveMaxPooling<Rank>::AdaptiveMaxPooling(const Ints& output_size, const LayerOptions& options)
    : Layer(AdaptivePooling(Combine::max, Rank, output_size, options)) {}
template struct AdaptiveMaxPooling<1>;
template struct AdaptiveMaxPooling<2>;
template struct AdaptiveMaxPooling<3>;

template <int Rank>
AdaptiveAveragePooling<Rank>::AdaptiveAveragePooling(const Ints& output_size, const LayerOptions& options)
    : Layer(AdaptivePooling(Combine::average, Rank, output_size, options)) {}
template struct AdaptiveAveragePooling<1>;
template struct AdaptiveAveragePooling<2>;
template struct AdaptiveAveragePooling<3>;

Family pooling_family() {
  Family family;
  add_rank<1>(family);
  add_rank<2>(family);
  add_rank<3>(family);
  return family;
}

}  // namespace spool::layers
