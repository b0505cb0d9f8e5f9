#include "support/gradcheck.hpp"

namespace spool::test {

Verdict passes(std::string_view name, std::string_view configuration, const GradcheckReport& report) {
  if (table_is_wanted) fmt::print("{:<28} {:<64} {:.1e}\n", name, configuration, report.worst_error);
  return {static_cast<bool>(report), fmt::format("{} ({}): {}", name, configuration, report)};
}

}  // namespace spool::test
