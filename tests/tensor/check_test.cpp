// The comparisons that all other tests rest on can fail.

#include <cmath>

#include "support/oracle.hpp"

using namespace spool;
using namespace spool::test;

TEST_CASE("a NaN matches only where a test asks for one") {
  const Tensor x = tensor({2}, {1, NAN});
  CHECK_FALSE(close(x, x));
  CHECK_FALSE(close(x, x.to_vector<double>()));
  CHECK_FALSE(close(x, {1, 2}));
  CHECK(close(x, {1, NAN}));
  CHECK(close_or_both_nan(x, x));
}

TEST_CASE("an infinite expected value does not excuse the others") {
  CHECK_FALSE(accurate(tensor({2}, {1, 2}), {5, INFINITY}));
}
