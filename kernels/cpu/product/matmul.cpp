#include "spool/kernels/cpu/backend.hpp"
#include "spool/kernels/cpu/product/product.hpp"
#include "spool/kernels/cpu/threads/parallel.hpp"

namespace spool::kernels::cpu {
namespace {

/// A stack of matrices, as the product sees them.
struct Stack {
  Stack(const Shape& whole, bool transposed)
      : shape(whole.slice(0, -2)), rows{whole[-2], whole[-1]}, columns{whole[-1], 1} {
    if (transposed) std::swap(rows, columns);
  }

  /// Where matrix number `index` of the broadcast stack `all` starts.
  Index offset(const Shape& all, Index index) const {
    Index start = 0;
    Index step = rows.count * columns.count;
    for (int axis = -1; axis >= -shape.rank(); index /= all[axis], step *= shape[axis], --axis) {
      if (shape[axis] > 1) start += index % all[axis] * step;
    }
    return start;
  }

  Shape shape;
  Grid::Loop rows;
  Grid::Loop columns;
};

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, Transposes transposes) {
  const Stack left(a.shape(), transposes.a);
  const Stack right(b.shape(), transposes.b);
  const Shape stack = broadcast_shapes("matmul", left.shape, right.shape);
  const Index rows = left.rows.count;
  const Index columns = right.columns.count;
  Tensor c = Tensor::uninitialized(stack + Shape{rows, columns}, a.dtype());

  visit_float("matmul", a.dtype(), [&]<class T>(T) {
    const auto multiply_matrices = [&](Index first, Index count, const Panels<T>& panels) {
      multiply<T>({.a = a.data<T>() + left.offset(stack, first),
                   .rows = {{count, rows * left.columns.count}, left.rows},
                   .depth = {left.columns},
                   .b = panels,
                   .columns = columns,
                   .c = c.mutable_data<T>() + first * rows * columns,
                   .outputs = {{count * rows, columns}}});
    };
    if (c.size() == 0) return;
    if (right.shape.size() == 1) {
      const Packing packing = transposes.b ? Packing::transposed_matrix : Packing::matrix;
      return multiply_matrices(0, stack.size(), prepared<T>(b, packing, {}, [&] {
                                                  return Packed<T>(b.data<T>(), {right.rows},
                                                                   {right.columns});
                                                })->panels);
    }
    const auto cycles = static_cast<Index>(product_cycles<T>(rows, left.columns.count, columns));
    parallel_for(stack.size(), cycles + 500, [&](Index begin, Index end) {
      const PanelLayout<T> layout(right.rows.count, columns);
      const Buffer<T> packed(layout.size);
      for (Index index = begin; index < end; ++index) {
        pack(b.data<T>() + right.offset(stack, index), {right.rows}, {right.columns}, packed.data());
        multiply_matrices(index, 1, layout.at(packed.data()));
      }
    });
  });
  return c;
}

}  // namespace spool::kernels::cpu
