#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>

#include "support/gradcheck.hpp"

int main(int argc, char** argv) {
  spool::test::table_is_wanted = std::any_of(argv, argv + argc, [](std::string_view argument) {
    return argument == "-ts=gradcheck" || argument == "--test-suite=gradcheck";
  });
  return doctest::Context(argc, argv).run();
}
