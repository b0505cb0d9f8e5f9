#pragma once

// Pooling of (batch, spatial..., channels) inputs. No pooling layer has weights. A Rank of 0, as in MaxPool,
// AvgPool and GlobalAveragePool, is taken from the input.

#include <string>

#include "spool/kernels/window.hpp"
#include "spool/layers/layer.hpp"

namespace spool::layers {

/// What a window gives. Padding never wins a maximum and never counts in an average; NaN always wins.
enum class Pooled { max, average };

struct PoolingOptions {
  Ints strides{};  ///< the pool size, if not given
  Padding padding = Padding::valid;
  std::string name{};
};

struct GlobalPoolingOptions {
  bool keepdims = false;  ///< leave the spatial axes in place, with size 1
  std::string name{};
};

// The handles below, for a rank that is known only at run time.

Layer make_pooling(Pooled kind, int rank, const Ints& pool_size, const PoolingOptions& options);
Layer make_global_pooling(Pooled kind, int rank, const GlobalPoolingOptions& options);
Layer make_adaptive_pooling(Pooled kind, int rank, const Ints& output_size, const LayerOptions& options);

/// The first largest cell of a window takes a maximum's whole gradient. The real cells share an average's.
template <Pooled Kind, int Rank>
struct Pooling : Layer {
  explicit Pooling(const Ints& pool_size = 2, const PoolingOptions& options = {})
      : Layer(make_pooling(Kind, Rank, pool_size, options)) {}
  explicit Pooling(OneInBraces<Index> pool_size) : Pooling(pool_size[0]) {}
};

template <int Rank>
using MaxPooling = Pooling<Pooled::max, Rank>;
using MaxPooling1D = MaxPooling<1>;
using MaxPooling2D = MaxPooling<2>;
using MaxPooling3D = MaxPooling<3>;
using MaxPool1D = MaxPooling<1>;
using MaxPool2D = MaxPooling<2>;
using MaxPool3D = MaxPooling<3>;
using MaxPool = MaxPooling<0>;

template <int Rank>
using AveragePooling = Pooling<Pooled::average, Rank>;
using AveragePooling1D = AveragePooling<1>;
using AveragePooling2D = AveragePooling<2>;
using AveragePooling3D = AveragePooling<3>;
using AvgPool1D = AveragePooling<1>;
using AvgPool2D = AveragePooling<2>;
using AvgPool3D = AveragePooling<3>;
using AvgPool = AveragePooling<0>;

/// Each channel's largest value or mean. Equal winners share the gradient evenly.
template <Pooled Kind, int Rank>
struct GlobalPooling : Layer {
  explicit GlobalPooling(const GlobalPoolingOptions& options = {})
      : Layer(make_global_pooling(Kind, Rank, options)) {}
};

template <int Rank>
using GlobalMaxPooling = GlobalPooling<Pooled::max, Rank>;
using GlobalMaxPooling1D = GlobalMaxPooling<1>;
using GlobalMaxPooling2D = GlobalMaxPooling<2>;
using GlobalMaxPooling3D = GlobalMaxPooling<3>;
using GlobalMaxPool1D = GlobalMaxPooling<1>;
using GlobalMaxPool2D = GlobalMaxPooling<2>;
using GlobalMaxPool3D = GlobalMaxPooling<3>;
using GlobalMaxPool = GlobalMaxPooling<0>;

template <int Rank>
using GlobalAveragePooling = GlobalPooling<Pooled::average, Rank>;
using GlobalAveragePooling1D = GlobalAveragePooling<1>;
using GlobalAveragePooling2D = GlobalAveragePooling<2>;
using GlobalAveragePooling3D = GlobalAveragePooling<3>;
using GlobalAvgPool1D = GlobalAveragePooling<1>;
using GlobalAvgPool2D = GlobalAveragePooling<2>;
using GlobalAvgPool3D = GlobalAveragePooling<3>;
using GlobalAveragePool = GlobalAveragePooling<0>;

/// Pools an input of any size to `output_size`. From n to m, window i is floor(i n / m) up to
/// ceil((i + 1) n / m).
template <Pooled Kind, int Rank>
struct AdaptivePooling : Layer {
  explicit AdaptivePooling(const Ints& output_size, const LayerOptions& options = {})
      : Layer(make_adaptive_pooling(Kind, Rank, output_size, options)) {}
  explicit AdaptivePooling(OneInBraces<Index> output_size) : AdaptivePooling(output_size[0]) {}
};

template <int Rank>
using AdaptiveMaxPooling = AdaptivePooling<Pooled::max, Rank>;
using AdaptiveMaxPooling1D = AdaptiveMaxPooling<1>;
using AdaptiveMaxPooling2D = AdaptiveMaxPooling<2>;
using AdaptiveMaxPooling3D = AdaptiveMaxPooling<3>;

template <int Rank>
using AdaptiveAveragePooling = AdaptivePooling<Pooled::average, Rank>;
using AdaptiveAveragePooling1D = AdaptiveAveragePooling<1>;
using AdaptiveAveragePooling2D = AdaptiveAveragePooling<2>;
using AdaptiveAveragePooling3D = AdaptiveAveragePooling<3>;

}  // namespace spool::layers
