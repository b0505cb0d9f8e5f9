#pragma once

// From the window ops' arguments to the kernels' geometry, with every check. Sizes may be None. Each error
// starts with `prefix`.

#include <string_view>

#include "spool/autograd/ops/chain.hpp"
#include "spool/kernels/conv.hpp"

namespace spool::ops::detail {

/// With a kernel of rank 2, that of a dense layer.
kernels::Conv conv_geometry(std::string_view prefix, const Shape& inputs, const Shape& kernel,
                            const ConvOptions& options, const Ints& margins = {});

/// The convolution whose input gradient is this transposed convolution.
kernels::Conv conv_transpose_geometry(std::string_view prefix, const Shape& inputs, const Shape& kernel,
                                      const ConvTransposeOptions& options);

kernels::Pool pool_geometry(std::string_view prefix, const Pool& pool, const Shape& inputs);
kernels::Pool adaptive_pool_geometry(std::string_view prefix, bool is_max, const Shape& inputs,
                                     const Ints& output_size);

/// Refuses a defined `weight` that has not the dtype of `inputs`, which must be a float.
void check_dtype(std::string_view prefix, std::string_view name, const Tensor& weight, const Tensor& inputs);

}  // namespace spool::ops::detail
