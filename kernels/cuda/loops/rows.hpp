#pragma once

// Loops over the rows of a matrix. A thread takes four columns of a row, so it works out the row's place once
// for them all, and has four reads under way at a time.

#include "spool/kernels/cuda/loops/divisor.hpp"

namespace spool::kernels::cuda {

template <class T>
using Quad = std::array<T, 4>;

/// One thread's columns. They lie a quarter of a row apart, so that neighbouring threads touch neighbours.
struct Columns {
  /// The four values of `f(column)`. Past the row's end it repeats the last column.
  template <class F>
  SPOOL_GPU auto map(const F& f) const {
    const auto at = [&](int k) { return f(std::min(first + k * apart, width - 1)); };
    return Quad<decltype(at(0))>{at(0), at(1), at(2), at(3)};
  }
  /// Adds those values to `sums`.
  template <class T, class F>
  SPOOL_GPU void add(Quad<T>& sums, const F& f) const {
    const auto terms = map(f);
    for (std::size_t k = 0; k < 4; ++k) sums[k] += terms[k];
  }
  template <class T, class Value>
  SPOOL_GPU void store(T* row, const Quad<Value>& values, Index stride = 1) const {
    for (std::size_t k = 0; k < 4; ++k) {
      const Index column = first + static_cast<Index>(k) * apart;
      if (column < width) row[column * stride] = static_cast<T>(values[k]);
    }
  }

  Index first, apart, width;
};

template <class Body>
struct RowLoop {
  SPOOL_GPU void operator()(Index i) const { body(i / apart, Columns{i % apart, apart, width}); }

  Body body;
  Divisor apart;
  Index width;
};

/// Puts `body(row, columns)` in the device's queue, for all the columns of each row.
template <class Body>
void for_rows(Device device, Index rows, Index width, const Body& body) {
  const Index apart = ceil_div(width, 4);
  for_each(device, rows * apart, RowLoop<Body>{body, apart, width});
}

/// The same over the rows of a tensor's last axis.
template <class Body>
void for_channels(const Tensor& x, const Body& body) {
  for_rows(x.device(), x.shape().slice(0, -1).size(), x.shape()[-1], body);
}

template <class T, class Value>
struct Filling {
  SPOOL_GPU void operator()(Index row, Columns columns) const {
    const Index start = row * columns.width;
    columns.store(&y[start], columns.map([&](Index column) { return value(start + column, column); }));
  }

  Writable<T> y;
  Value value;
};

/// Sets each element i of `y` to `value(i, i % width)`, which may read that element.
template <class T, class Value>
void fill(Tensor& y, Index width, const Value& value) {
  if (y.size() > 0) for_rows(y.device(), y.size() / width, width, Filling<T, Value>{writable<T>(y), value});
}

}  // namespace spool::kernels::cuda
