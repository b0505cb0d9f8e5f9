// Tensors of more than 2^31 elements. These take 19 GB: scripts/test autograd --no-skip -ts=large

#include "spool/autograd/ops.hpp"
#include "spool/tensor/memory.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::test;

namespace {

/// Zeros of `shape`, with `values` at the very end.
Tensor ending_in(const Shape& shape, const Tensor& values) {
  release_cached_memory();
  return ops::pad(values, {{shape.size() - values.size(), 0}}).view(shape);
}

Tensor end_of(const Tensor& x, Index count) { return x.view({x.size()}).rows(x.size() - count, count); }

}  // namespace

TEST_CASE("layout and arithmetic are right past 2^31 elements" * doctest::test_suite("large") *
          doctest::skip()) {
  constexpr Index rows = (Index{1} << 21) + 2;
  const Tensor x = ending_in({rows, 1024}, tensor({2}, {7, 9}, DType::uint8));
  CHECK(close(end_of(x + x, 3), {0, 14, 18}));
  CHECK(close(end_of(ops::where(x > 8, x, 1), 3), {1, 1, 9}));
  CHECK(close(end_of(ops::transpose(x), 2), {0, 9}));
  CHECK(close(ops::flip(x).view({x.size()}).rows(0, 3), {9, 7, 0}));
  CHECK(close(end_of(ops::slice(x, {0, 1}, {-1, 1022}), 2), {0, 7}));
  CHECK(close(end_of(ops::concatenate({x, x}, 1), 2), {7, 9}));
  CHECK(close(end_of(ops::take(x, tensor({1}, {-1}, DType::int32), 0), 2), {7, 9}));
  CHECK(close(end_of(ops::argmax(x, {.axis = 1}), 2), {0, 1023}));
  CHECK(refuses([&] { ops::argmax(x); }, {"do not fit int32"}));
  CHECK(refuses([&] { ops::pad(x.view({x.size()}), {{0, 1}}, {.mode = "reflect"}); }, {"2^31"}));
}

TEST_CASE("the kernels of a network are right past 2^31 elements" * doctest::test_suite("large") *
          doctest::skip()) {
  // As many small samples, and as one that is too large itself.
  for (const Shape& shape : {Shape{(1 << 19) + 1, 16, 16, 16}, Shape{1, (1 << 23) + 16, 16, 16}}) {
    const Tensor x = ending_in(shape, tensor({2}, {7, 9}));
    CHECK(ops::sum(x).item() == 16);

    CHECK(close(end_of(ops::max_pool(x, 2), 2), {7, 9}));
    CHECK(close(end_of(ops::average_pool(x, 2), 2), {1.75, 2.25}));
    CHECK(close(end_of(ops::matmul(x, ops::ones({16, 1})), 2), {0, 16}));
    release_cached_memory();
    CHECK(close(end_of(ops::relu(x), 2), {7, 9}));
    CHECK(close(end_of(ops::depthwise_conv(x, ops::ones({3, 3, 16, 1}), {1, "same"}), 3), {0, 7, 9}));
    CHECK(close(end_of(ops::conv(x, ops::ones({3, 3, 16, 16}), {1, "same"}), 1), {16}, 1e-5));

    release_cached_memory();
    const auto strided = [&](const Tensor& kernel) { return ops::conv(x, kernel, {.strides = 2}); };
    CHECK(close(end_of(value_and_grad(strided, ops::ones({2, 2, 16, 1})).grad, 3), {0, 7, 9}));
    release_cached_memory();
    const auto pooled = [](const Tensor& in) { return ops::max_pool(in, 8); };
    CHECK(close(end_of(value_and_grad(pooled, x).grad, 3), {0, 1, 1}));
    const auto doubled = [](const Tensor& in) {
      return ops::conv(in, ops::full({2, 2, 16, 1}, 2), {.strides = 2});
    };
    CHECK(close(end_of(value_and_grad(doubled, x).grad, 2), {2, 2}));
  }
}
