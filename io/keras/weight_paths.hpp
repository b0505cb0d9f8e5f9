#pragma once

// Where Keras puts a layer's or an optimizer's variables in a weights file.

#include <vector>

#include "spool/io/keras/hdf5.hpp"

namespace spool {

inline std::string weight_path(std::string_view prefix, std::size_t index) {
  return fmt::format("{}vars/{}", prefix, index);
}

/// Removes a group's arrays from `arrays`, in their order.
inline std::vector<Tensor> take_weights(hdf5::Arrays& arrays, std::string_view prefix) {
  std::vector<Tensor> values;
  while (auto found = arrays.extract(weight_path(prefix, values.size()))) {
    if (!found.mapped().defined())
      fail(R"("{}" must be float32, float64, int32, int64 or uint8)", found.key());
    values.push_back(std::move(found.mapped()));
  }
  return values;
}

}  // namespace spool
