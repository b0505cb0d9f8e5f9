#pragma once

#include <string>
#include <vector>

#include "spool/models/model.hpp"

namespace spool {

struct ProfileOptions {
  bool training = true;  ///< false times inference, which has no backward pass
  int repeats = 10;
};

/// Where a model's time goes. It prints with fmt, as a table.
struct Profile {
  struct Pass {
    double seconds = 0;  ///< the least of the repeats
    double operations =
        0;  ///< of convolutions and matrix products by the direct method, two to a multiply-add
  };
  /// A layer, or several that run as one fused op.
  struct Step {
    std::string layers;
    Shape output_shape;
    Pass forward;
    Pass backward;
  };
  std::vector<Step> steps;
};

/// Times each step of `model` on the batch `x`. The model does not change.
Profile profile(const Model& model, const Tensors& x, const ProfileOptions& options = {});

std::string to_string(const Profile& profile);

}  // namespace spool

template <>
struct fmt::formatter<spool::Profile> : spool::FormatsAsString {};
