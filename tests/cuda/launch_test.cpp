// The parts that a launch is made of. They need no GPU.

#include <cstring>

#include "spool/kernels/cuda/loops/divisor.hpp"
#include "support/check.hpp"

namespace spool::kernels::cuda {
namespace {

TEST_SUITE_BEGIN("cuda");

TEST_CASE("a Divisor divides exactly") {
  constexpr Index most = std::numeric_limits<Index>::max();
  for (const Index size :
       std::array<Index, 9>{1, 2, 3, 7, 641, 1 << 20, (1 << 30) + 1, max_elements - 1, max_elements}) {
    for (const Index n :
         {Index{0}, size - 1, size, 3 * size - 1, max_elements, most / size * size - 1, most}) {
      CHECK(n / Divisor(size) == n / size);
      CHECK(n % Divisor(size) == n % size);
    }
  }
}

TEST_CASE("a launch waits only for those that write what it uses, or use what it writes") {
  // Buffers of 100 bytes, at the addresses from 100 to 900.
  Hazards hazards([](std::uintptr_t address) { return address < 1000 ? address / 100 * 100 : 0; });
  const auto parents = [&](std::uint64_t read, std::uint64_t written) {
    const std::array words{read, writable_mark, written};
    return hazards.add({reinterpret_cast<const char*>(words.data()), sizeof words});
  };
  using Numbers = std::vector<std::size_t>;
  CHECK(parents(0, 100) == Numbers{});
  CHECK(parents(150, 200) == Numbers{0});
  CHECK(parents(100, 300) == Numbers{0});
  CHECK(parents(0, 199) == Numbers{2, 1});  // and through them, the first
  CHECK(parents(0, 5000) == Numbers{});
  CHECK(parents(5000, 0) == Numbers{});
  CHECK(parents(200, 5000) == Numbers{4, 1});
}

TEST_CASE("launches that differ in any byte of an array are told apart, whatever their padding holds") {
  struct Pair {
    Index first, second;
  };
  struct Arguments {
    std::array<Pair, 10> pairs;
    bool flag;
    int number;
  };
  const Tensor result = Tensor::uninitialized({}, DType::int32, "cuda");
  const auto launch = [&](int value, int padding) {
    Arguments given;
    std::memset(&given, padding, sizeof given);
    given.pairs.fill({value, 0});
    given.flag = false;
    given.number = 0;
    const Writable<std::int32_t> y = writable<std::int32_t>(result);
    for (int i = 0; i < 3; ++i)
      for_each(result.device(), 1, [given, y](Index) { y[0] = static_cast<int>(given.pairs[0].first); });
    return result.item();
  };
  const std::int64_t before = spool::cuda::launch_counts("cuda").in_graphs;
  for (int round = 0; round < 6; ++round) CHECK(launch(0x101, round) == 0x101);
  CHECK(spool::cuda::launch_counts("cuda").in_graphs > before);
  CHECK(launch(0x201, 0) == 0x201);
}

TEST_SUITE_END();

}  // namespace
}  // namespace spool::kernels::cuda
