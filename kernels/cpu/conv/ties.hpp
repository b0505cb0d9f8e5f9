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

/// Copies one output to all in each connected region of equal windows. `finish` is that which `y` went
/// through. With `zeros`, a window of zeros gets that of an exact zero; this needs `y` to have had no other
/// change. Returns whether any cell of `x` is zero or repeats its neighbour.
template <class T>
bool restore_ties(const Geometry& conv, const T* x, T* y, const Finish<T>& finish, bool zeros);

}  // namespace spool::kernels::cpu
