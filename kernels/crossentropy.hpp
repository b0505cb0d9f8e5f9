#pragma once

#include "spool/tensor/tensor.hpp"

namespace spool::kernels {

struct Crossentropy {
  Tensor losses;  ///< In the labels' shape
  Tensor slopes;  ///< Of each loss to its logits: the softmax, less 1 at the label
};

/// `-log_softmax(logits)[label]` along the last axis. The labels are int32, and all in range.
Crossentropy softmax_crossentropy(const Tensor& logits, const Tensor& labels);

}  // namespace spool::kernels
