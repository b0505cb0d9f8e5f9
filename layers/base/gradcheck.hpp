#pragma once

#include <vector>

#include "spool/autograd/gradcheck.hpp"
#include "spool/layers/layer.hpp"

namespace spool {

/// Checks a layer's or a model's gradients, for its inputs and its trainable weights, in training mode. It
/// works on a float64 clone, so the layer itself is left as it was.
GradcheckReport gradcheck(const Layer& layer, const Tensor& input, const GradcheckOptions& options = {});
GradcheckReport gradcheck(const Layer& layer, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options = {});

/// The same on normal values of the given shapes, which include the batch axis.
GradcheckReport gradcheck(const Layer& layer, const Shape& input_shape, const GradcheckOptions& options = {});
GradcheckReport gradcheck(const Layer& layer, const std::vector<Shape>& input_shapes,
                          const GradcheckOptions& options = {});

}  // namespace spool
