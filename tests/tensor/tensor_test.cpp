#include "spool/tensor/memory.hpp"
#include "spool/tensor/names.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::test;

TEST_CASE("a shape counts axes from either end, and prints as Python does") {
  const Shape shape{2, 3, 4};
  CHECK(shape.size() == 24);
  CHECK(Shape().size() == 1);
  CHECK(shape[-1] == 4);
  CHECK(shape.with(-2, 9) == Shape{2, 9, 4});
  CHECK(shape.slice(1) + shape.slice(0, -2) == Shape{3, 4, 2});
  CHECK(fmt::format("{} {} {}", Shape{None, 28}, Shape{3}, Shape()) == "(None, 28) (3,) ()");
  CHECK(refuses([&] { shape[3]; }, {"(2, 3, 4)", "axis 3"}));
}

TEST_CASE("sizes cannot overflow, and ranks have a limit") {
  CHECK(refuses([] { Shape{Index{1} << 40, Index{1} << 40}.size(); }, {"at most"}));
  CHECK(refuses([] { Shape{0, Index{1} << 40, 2}.size(); }, {"at most"}));
  CHECK(refuses([] { Tensor::full({None, 2}, 0); }, {"(None, 2)", "known"}));
  CHECK(refuses([] { Shape::filled(max_rank + 1, 1); }, {"limit is 10"}));
}

TEST_CASE("shapes broadcast by NumPy's rule") {
  CHECK(broadcast_shapes("op", {5, 1, 3}, {4, 1}) == Shape{5, 4, 3});
  CHECK(broadcast_shapes("op", {1, None, None}, {0, 1, 7}) == Shape{0, None, 7});
  CHECK(refuses([] { broadcast_shapes("op", {2, 3}, {2}); }, {"op", "(2, 3)", "(2,)"}));
}

TEST_CASE("a size is one integer, or one for each axis") {
  CHECK(Ints(3).per_axis("strides", 2) == Shape{3, 3});
  CHECK(Ints{3, 5}.per_axis("strides", 2) == Shape{3, 5});
  CHECK(refuses([] { Ints{3, 5}.per_axis("strides", 3); }, {"strides", "(3, 5)"}));
  CHECK(refuses([] { Ints(0).per_axis("strides", 1); }, {"positive", "received 0"}));
}

TEST_CASE("names are read in any letter case") {
  CHECK(parse_dtype("Float64") == DType::float64);
  CHECK(lower_case("SAME") == "same");
  CHECK(refuses([] { parse_dtype("half"); }, {"\"float32\"", "\"uint8\"", "\"half\""}));
}

TEST_CASE("views share the elements, outlive their source, and are new values") {
  Tensor x = tensor({3, 2}, {1, 2, 3, 4, 5, 6});
  const Tensor rows = x.rows(1, 2);
  CHECK(rows.data<float>() == x.data<float>() + 2);
  CHECK(x.view({6}).data<float>() == x.data<float>());
  CHECK(x.detached().id() != x.id());
  CHECK(Tensor(x).id() == x.id());
  CHECK(refuses([&] { x.rows(2, 2); }, {"rows", "(3, 2)"}));
  CHECK(refuses([&] { x.view({4}); }, {"(3, 2)", "(4,)"}));
  x = Tensor();
  CHECK(close(rows, tensor({2, 2}, {3, 4, 5, 6})));
}

TEST_CASE("a wrong way to make or read a tensor is an error") {
  CHECK(refuses([] { Tensor({3}, std::vector{1.0F}); }, {"1 values", "(3,)"}));
  CHECK(refuses([] { Tensor::full({}, 256, DType::uint8); }, {"uint8", "256"}));
  CHECK(refuses([] { Tensor::full({2}, 0).item(); }, {"one element", "(2,)"}));
  CHECK(refuses([] { Tensor::full({2}, 0).data<double>(); }, {"float32", "float64"}));
  CHECK(refuses([] { Tensor().data<float>(); }, {"undefined"}));
}

TEST_CASE("a freed buffer serves the next tensor of its size") {
  Tensor::uninitialized({1000}, DType::float32);
  const MemoryUse before = memory_use();
  {
    const Tensor x = Tensor::uninitialized({1000}, DType::float32);
    CHECK(reinterpret_cast<std::uintptr_t>(x.data<float>()) % 64 == 0);
    CHECK(memory_use().live >= before.live + 4000);
  }
  CHECK(memory_use().live == before.live);
  const std::size_t from_system = memory_use().from_system;
  if (buffers_are_pooled()) CHECK(from_system == before.from_system);
}

TEST_CASE("the cache stays bounded under ever-changing shapes, and can be emptied") {
  release_cached_memory();
  constexpr Index largest = 8 << 20;
  for (Index bytes = 100; bytes < largest; bytes += 997) Tensor::uninitialized({bytes}, DType::uint8);
  CHECK(memory_use().cached <= 4 * largest);
  release_cached_memory();
  CHECK(memory_use().cached == 0);
}
