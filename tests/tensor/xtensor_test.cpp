#include "spool/tensor/xtensor.hpp"

#include "support/check.hpp"

using namespace spool;
using namespace spool::test;

TEST_CASE("any expression becomes a row-major tensor") {
  const xt::xarray<double> array{{1, 2}, {3, 4}};
  CHECK(close(array * 2, tensor({2, 2}, {2, 4, 6, 8})));
  CHECK(close(xt::view(array, xt::all(), 1), tensor({2}, {2, 4})));
  CHECK(close(xt::sum(array), tensor({}, {10})));
  CHECK(close(xt::xarray<float, xt::layout_type::column_major>(array), {1, 2, 3, 4}));
}

TEST_CASE("a container that is moved in keeps its buffer, and one that is not is copied") {
  xt::xarray<float> array = xt::ones<float>({100});
  const float* buffer = array.data();
  const Tensor copied = array;
  const Tensor moved = std::move(array);
  CHECK(copied.data<float>() != buffer);
  CHECK(moved.data<float>() == buffer);
}

TEST_CASE("other element types convert if they fit") {
  CHECK(Tensor(xt::xarray<bool>{true, false}).dtype() == DType::uint8);
  CHECK(Tensor(xt::xarray<std::int64_t>{1, -2}).dtype() == DType::int32);
  CHECK(refuses([] { Tensor(xt::xarray<std::uint32_t>{1, 3'000'000'000}); }, {"3000000000", "int32"}));
}

TEST_CASE("array() copies nothing, and keeps the elements alive") {
  Tensor x = tensor({3, 2}, {1, 2, 3, 4, 5, 6}).rows(1, 2);
  const auto view = x.array<float>();
  CHECK(view.data() == x.data<float>());
  x = Tensor();
  CHECK(view(1, 0) == 5);
}

TEST_CASE("a tensor prints its elements, shape and dtype") {
  CHECK(fmt::format("{}", tensor({2}, {1, 2}, DType::uint8)) == "{1, 2} shape=(2,) dtype=uint8");
  CHECK(fmt::format("{}", Tensor()) == "undefined");
}
