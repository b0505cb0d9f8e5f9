#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>

#include "support/gradcheck.hpp"

// HDF5 leaks the header of an object that it finds damaged.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the sanitizers' hooks
extern "C" const char* __lsan_default_suppressions() { return "leak:libhdf5"; }
extern "C" const char* __lsan_default_options() { return "print_suppressions=0"; }
// ThreadSanitizer would end a forked child that starts threads.
extern "C" const char* __tsan_default_options() { return "die_after_fork=0"; }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

int main(int argc, char** argv) {
  spool::test::table_is_wanted = std::any_of(argv, argv + argc, [](std::string_view argument) {
    return argument == "-ts=gradcheck" || argument == "--test-suite=gradcheck";
  });
  return doctest::Context(argc, argv).run();
}
