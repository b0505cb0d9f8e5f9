// Tensors from the buffers of a host program.

#include <array>

#include "support/check.hpp"

using namespace spool;
using namespace spool::test;

TEST_CASE("a span is copied, and integers of any width become int32 if they fit") {
  std::array values{1.0F, 2.0F, 3.0F, 4.0F};
  const Tensor copy({2, 2}, std::span(values));
  values[0] = 9;
  CHECK(close(copy, tensor({2, 2}, {1, 2, 3, 4})));
  CHECK(refuses([&] { return Tensor({1 << 20, 1 << 10}, std::span(values)); }, {"4 values", "1048576"}));

  const Tensor labels({2}, std::vector<std::int64_t>{INT32_MIN, INT32_MAX});
  CHECK(labels.dtype() == DType::int32);
  CHECK(labels.to_vector<std::int64_t>() == std::vector<std::int64_t>{INT32_MIN, INT32_MAX});
  CHECK(close(Tensor({1}, std::vector<long long>{-5}), {-5}));
  CHECK(close(Tensor({1}, std::vector<std::int8_t>{-5}), {-5}));
  CHECK(refuses(
      [] {
        return Tensor({2}, std::vector<std::int64_t>{1, 2147483648});
      },
      {"2147483648", "int32"}));
  CHECK(
      refuses([] { return Tensor({1}, std::vector<std::int64_t>{-2147483649}); }, {"-2147483649", "int32"}));
  CHECK(refuses([] { return Tensor({1}, std::vector<unsigned>{4000000000}); }, {"4000000000", "int32"}));
}

TEST_CASE("a borrowed buffer is read in place, is never written, and is released by its last view") {
  auto values = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4});
  const std::weak_ptr<void> owner = values;
  Tensor whole = Tensor::borrow({2, 2}, std::span(*values), values);
  CHECK(whole.data<float>() == values->data());
  Tensor row = whole.rows(1, 1);
  const Tensor kept = row.owned();
  values.reset();
  whole = {};
  CHECK((row.is_borrowed() && !kept.is_borrowed() && !owner.expired()));
  CHECK(refuses([&] { row.mutable_data<float>(); }, {"borrows", "read-only"}));
  CHECK(refuses([&] { row.mutable_bytes(); }, {"borrows", "read-only"}));
  row = {};
  CHECK(owner.expired());
  CHECK(close(kept, {3, 4}));
  CHECK(kept.owned().data<float>() == kept.data<float>());
}

TEST_CASE("a borrowed buffer must fill its shape and be aligned") {
  const std::array<float, 4> values{};
  CHECK(refuses([&] { Tensor::borrow({5}, std::span(values)); }, {"4 values", "5"}));
  CHECK(refuses([&] { Tensor::borrow({3}, std::span(values)); }, {"4 values", "3"}));
  const auto* odd = reinterpret_cast<const float*>(reinterpret_cast<const char*>(values.data()) + 1);
  CHECK(refuses([&] { Tensor::borrow({2}, std::span(odd, 2)); }, {"multiple of 4"}));
  CHECK(Tensor::borrow({0, 3}, std::span<const float>()).shape() == Shape{0, 3});
}
