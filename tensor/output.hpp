#pragma once

// Where spool's messages go: progress, summaries, what callbacks report, and warnings.

#include <cstdint>
#include <functional>
#include <string_view>

namespace spool {

enum class Severity : std::uint8_t { info, warning };

/// Takes one message, which is plain text without a final newline. It is called on the thread that has the
/// message, so by several at once if several use spool. An exception from it reaches spool's caller.
using Sink = std::function<void(Severity severity, std::string_view message)>;

/// Sends all of spool's output in this process to `sink`, and returns the sink before. An empty one stands
/// for the default, which is the standard output, and the standard error for warnings.
Sink set_sink(Sink sink);

namespace detail {

void print(std::string_view message);
void warn(std::string_view message);

/// Whether messages go to a terminal, where a line can be drawn over.
bool prints_to_terminal();
/// Writes `text` there as it is, with its control codes.
void draw(std::string_view text);

}  // namespace detail
}  // namespace spool
