#pragma once

#include <functional>
#include <string>

namespace spool::test {

/// Runs `body` in a new process, where it may set limits, a locale or handlers. The current test case passes
/// if that process does, and prints nothing. The case's name must have no comma or quote.
void in_own_process(const std::function<void()>& body, const std::string& environment = {});

/// Whether `body` gives true in a forked child. One that hangs is ended after a while.
bool in_forked_child(const std::function<bool()>& body);

/// Whether $SPOOL_THOROUGH asks for the campaigns that take minutes.
bool is_thorough();

}  // namespace spool::test
