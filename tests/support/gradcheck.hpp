#pragma once

#include <string_view>

#include "spool/autograd/gradcheck.hpp"
#include "support/check.hpp"

namespace spool::test {

/// Set by main() when the suite "gradcheck" is run alone.
inline bool table_is_wanted = false;

/// Whether `report` is a pass: `CHECK(passes("Conv2D", "stride 2", gradcheck(...)))`. Tests that use it
/// belong to the suite "gradcheck". When that is run alone (`-ts=gradcheck`), each call prints a table row.
Verdict passes(std::string_view name, std::string_view configuration, const GradcheckReport& report);

}  // namespace spool::test
