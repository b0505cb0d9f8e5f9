#include "spool/autograd/ops/create.hpp"

#include <cmath>
#include <numeric>

#include "spool/autograd/record.hpp"
#include "spool/autograd/symbolic.hpp"
#include "spool/kernels/arithmetic.hpp"
#include "spool/kernels/layout.hpp"

namespace spool::ops {
namespace {

Tensor full_like(const Tensor& x, double value) {
  return kernels::broadcast_to(Tensor::full({}, value, x.dtype(), x.device()), x.shape());
}

}  // namespace

Tensor full(const Shape& shape, double fill_value, DType dtype) {
  return kernels::broadcast_to(Tensor::full({}, fill_value, dtype), shape);
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor zeros_like(const Tensor& x) {
  if (!x.is_symbolic()) return full_like(x, 0);
  return defer({"zeros_like", [](Inputs in) { return zeros_like(in[0]); }}, {x}, {x.shape(), x.dtype()});
}

Tensor ones_like(const Tensor& x) {
  if (!x.is_symbolic()) return full_like(x, 1);
  return defer({"ones_like", [](Inputs in) { return ones_like(in[0]); }}, {x}, {x.shape(), x.dtype()});
}

Tensor arange(Index stop) {
  if (stop > INT32_MAX) fail("arange: stop must fit int32; received {}", stop);
  Tensor result = Tensor::uninitialized({std::max<Index>(stop, 0)}, DType::int32);
  std::iota(result.mutable_data<std::int32_t>(), result.mutable_data<std::int32_t>() + result.size(), 0);
  return result;
}

Tensor arange(double start, double stop, double step, DType dtype) {
  const double count = std::ceil((stop - start) / step);
  if (step == 0 || !(count <= static_cast<double>(max_elements))) {
    fail("arange: steps of {} do not lead from {} to {}", step, start, stop);
  }
  Tensor result = Tensor::uninitialized({static_cast<Index>(std::max(count, 0.0))}, DType::float64);
  double* values = result.mutable_data<double>();
  for (Index i = 0; i < result.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  return cast(result, dtype);
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.is_symbolic())
    return defer({"cast", [dtype](Inputs in) { return cast(in[0], dtype); }, {{"dtype", to_config(dtype)}}},
                 {x}, {x.shape(), dtype});
  return record(kernels::cast(x, dtype), {x},
                [from = x.dtype()](const Tensor& dy, Needs) { return Gradients{cast(dy, from)}; });
}

Tensor cast(const Tensor& x, std::string_view dtype) { return cast(x, parse_dtype(dtype)); }

}  // namespace spool::ops
