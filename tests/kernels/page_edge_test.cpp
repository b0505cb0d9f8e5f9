#include <sys/mman.h>
#include <unistd.h>

#include <numeric>

#include "spool/kernels/cpu/simd/elementwise/pointwise.hpp"
#include "spool/kernels/cpu/simd/target.hpp"
#include "support/check.hpp"

using namespace spool;
using namespace spool::kernels::cpu;

TEST_CASE("a partial vector is read and written at the very end of mapped memory") {
  const auto page = static_cast<std::size_t>(getpagesize());
  void* const pages = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  float* const end = static_cast<float*>(pages) + page / sizeof(float);
  REQUIRE(mprotect(end, page, PROT_NONE) == 0);
  simd::for_each_target([&] {
    for (Index count = 1; count < 20; ++count) {
      std::iota(end - count, end, -2.0F);
      simd::run(simd::Map<float>{{kernels::Function::relu}, end - count, end - count, count});
      for (Index i = 0; i < count; ++i)
        CHECK(end[i - count] == static_cast<float>(std::max<Index>(i - 2, 0)));
    }
  });
  munmap(pages, 2 * page);
}
