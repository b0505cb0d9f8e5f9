#pragma once

#include "spool/config/config.hpp"
#include "support/check.hpp"

namespace spool::test {

/// One part of what fixtures/make_training.py had Keras compute.
const Config& keras_numbers(std::string_view part);

/// Nested lists of numbers as a tensor, and a list of those.
Tensor array_of(const Config& numbers, DType dtype = DType::float32);
std::vector<Tensor> arrays_of(const Config& list, DType dtype = DType::float32);

/// One of the targets, predictions and weights that the cases name.
Tensor named_array(const Config& name, DType dtype = DType::float32);

/// Whether Keras's form of an object has the class and every option of spool's.
Verdict written_alike(const Config& ours, const Config& theirs);

}  // namespace spool::test
