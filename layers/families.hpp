#pragma once

// The built-in layers, a list for each source file.

#include "spool/layers/registry.hpp"

namespace spool::layers {

/// A Blank that passes `Arguments` to the constructor.
template <class T, int... Arguments>
Layer blank() {
  return T(Arguments...);
}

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
