#include "spool/kernels/cuda/loops/strided.hpp"

namespace spool::kernels::cuda {
namespace {

/// A way through a tensor's elements.
struct View {
  /// From the cell `start`, along the tensor's own axes.
  explicit View(const Tensor& x, const Shape& start = {})
      : tensor(x), strides(strides_of(x.shape(), x.rank())) {
    for (int axis = 0; axis < start.rank(); ++axis) offset += start[axis] * strides[axis];
  }

  const Tensor& tensor;
  Strides strides;
  Index offset = 0;
};

template <class T>
void copy_as(const Shape& shape, const View& source, const View& target) {
  const Strided<2> find(shape, {source.strides, target.strides});
  const T* from = elements<T>(source.tensor) + source.offset;
  const Writable<T> to = writable<T>(target.tensor).get() + target.offset;
  for_rows(target.tensor.device(), shape.size() / find.width(), find.width(),
           [=] SPOOL_GPU(Index row, Columns columns) {
             const auto start = find.row(row);
             const auto read = [&](Index c) { return from[start[0] + c * find.steps()[0]]; };
             columns.store(&to[start[1]], columns.map(read), find.steps()[1]);
           });
}

void copy_cells(const Shape& shape, const View& source, const View& target) {
  if (shape.size() > 0) SPOOL_FOR_ANY(source.tensor.dtype(), copy_as)(shape, source, target);
}

Tensor contiguous(const View& view, const Shape& shape) {
  Tensor result = empty_like(view.tensor, shape);
  copy_cells(shape, view, View(result));
  return result;
}

template <class T>
void fill_as(Tensor& x, double value) {
  const T each = Tensor::full({}, value, dtype_of<T>).template item<T>();  // which refuses what T cannot hold
  fill<T>(x, x.size(), [=] SPOOL_GPU(Index, Index) { return each; });
}

struct alignas(16) WideWord {
  std::uint64_t low, high;
};

template <class Word>
void copy_words(Device device, std::span<const std::byte> source, std::byte* target, Index max_threads) {
  const auto count = static_cast<Index>(source.size() / sizeof(Word));
  const Index threads = std::min(count, max_threads);
  const auto* from = reinterpret_cast<const Word*>(source.data());
  const Writable<Word> to = reinterpret_cast<Word*>(target);
  for_each(device, threads, [=] SPOOL_GPU(Index first) {
    for (Index i = first; i < count; i += threads) to[i] = from[i];
  });
}

}  // namespace

void copy_bytes(Device device, std::span<const std::byte> source, std::byte* target, Index threads) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(source.data()) |
                              reinterpret_cast<std::uintptr_t>(target) | source.size();
  const auto copy = bits % 16 == 0  ? copy_words<WideWord>
                    : bits % 4 == 0 ? copy_words<std::uint32_t>
                                    : copy_words<std::uint8_t>;
  copy(device, source, target, threads);
}

Tensor filled(const Shape& shape, double value, DType dtype, Device device) {
  Tensor result = Tensor::uninitialized(shape, dtype, device);
  SPOOL_FOR_ANY(dtype, fill_as)(result, value);
  return result;
}

Tensor transpose(const Tensor& x, const Shape& axes) {
  const View given(x);
  View view(x);
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    view.strides[i] = given.strides[axis];
    shape.push_back(x.shape()[axis]);
  }
  return contiguous(view, shape);
}

Tensor flip(const Tensor& x, const Shape& axes) {
  Shape last = Shape::filled(x.rank(), 0);
  for (const Index axis : axes) last[static_cast<int>(axis)] = x.shape()[static_cast<int>(axis)] - 1;
  View view(x, last);
  for (const Index axis : axes) view.strides[static_cast<int>(axis)] *= -1;
  return contiguous(view, x.shape());
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  View view(x);
  view.strides = strides_of(x.shape(), shape.rank());
  return contiguous(view, shape);
}

Tensor slice(const Tensor& x, const Shape& start, const Shape& shape) {
  return contiguous(View(x, start), shape);
}

Tensor pad(const Tensor& x, const Shape& start, const Shape& shape, double value) {
  Tensor padded = filled(shape, value, x.dtype(), x.device());
  copy_cells(x.shape(), View(x), View(padded, start));
  return padded;
}

Tensor concatenate(std::span<const Tensor> parts, int axis, const Shape& shape) {
  Tensor joined = empty_like(parts[0], shape);
  View place(joined);
  for (const Tensor& part : parts) {
    copy_cells(part.shape(), View(part), place);
    place.offset += part.shape()[axis] * place.strides[axis];
  }
  return joined;
}

}  // namespace spool::kernels::cuda
