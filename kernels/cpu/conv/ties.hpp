#pragma once

// Gives Winograd's outputs the zeros and ties that plain sums have, for Exactness::ties. Under a kernel of
// unrelated numbers, as training makes, those come only from windows that are all zero or equal to one
// another.

#include "spool/kernels/cpu/conv/algorithms.hpp"

namespace spool::kernels::cpu {

/// Whether Winograd's algorithm, with restore_ties(), can give `conv.exactness`. It cannot keep the ties of a
/// kernel that is constant, whole-numbered or mostly zero, under which different windows tie or cancel too.
template <class T>
bool allows_winograd(const Conv& conv, const Tensor& kernel);

/// Gives each connected region of equal windows one output. With `zeros`, a window of zeros gets the output
/// `finish(0)`, which requires that `finish` is all that has been applied to `y`.
/// Returns whether any cell of `x` is zero or repeats its neighbour.
template <class T>
bool restore_ties(const Geometry& conv, const T* x, T* y, const Finish<T>& finish, bool zeros);

}  // namespace spool::kernels::cpu
