#include "support/own_process.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "support/scratch.hpp"

namespace spool::test {

void in_own_process(const std::function<void()>& body, const std::string& environment) {
  if (std::getenv("SPOOL_OWN_PROCESS") != nullptr) {
    body();
    return fmt::print("ran\n");  // a name that matches no test would pass too
  }
  const ScratchFolder folder;
  const std::string command =
      fmt::format("SPOOL_OWN_PROCESS=1 {} '{}' --minimal '--test-case={}' >'{}' 2>&1", environment,
                  std::filesystem::canonical("/proc/self/exe").string(),
                  doctest::getContextOptions()->currentTest->m_name, (folder / "output").string());
  const int status = std::system(command.c_str());  // NOLINT(cert-env33-c): the command is the test's own
  std::ifstream output(folder / "output");
  std::string printed;
  for (std::string line; std::getline(output, line);) {
    if (line.find("AddressSanitizer failed to allocate") == std::string::npos) printed += line + '\n';
  }
  CHECK(status == 0);
  CHECK_MESSAGE(printed == "ran\n", printed);
}

bool in_forked_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    [&]() noexcept { _exit(body() ? 0 : 1); }();  // an exception must not return to the test runner
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool is_thorough() { return std::getenv("SPOOL_THOROUGH") != nullptr; }

}  // namespace spool::test
