#include "spool/tensor/output.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <memory>
#include <utility>

#include "spool/tensor/locks.hpp"

namespace spool {
namespace {

using SharedSink = std::shared_ptr<const Sink>;

/// Needs `table_mutex`. It is never destroyed, since a thread may still print while the program ends.
SharedSink& sink_slot() {
  static auto* const slot = new SharedSink();
  return *slot;
}

/// Null for the default. The copy keeps a sink alive through a call during which it is replaced.
SharedSink current_sink() {
  const std::scoped_lock lock(detail::table_mutex);
  return sink_slot();
}

/// A closed or full stream must not end a training run, so its errors are passed over.
void write_to(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

}  // namespace

Sink set_sink(Sink sink) {
  SharedSink other = sink ? std::make_shared<const Sink>(std::move(sink)) : nullptr;
  {
    const std::scoped_lock lock(detail::table_mutex);
    std::swap(other, sink_slot());
  }
  return other ? *other : Sink();
}

void detail::print(std::string_view message) {
  if (const SharedSink sink = current_sink()) return (*sink)(Severity::info, message);
  write_to(stdout, fmt::format("{}\n", message));
}

void detail::warn(std::string_view message) {
  if (const SharedSink sink = current_sink()) return (*sink)(Severity::warning, message);
  write_to(stderr, fmt::format("spool: {}\n", message));
}

bool detail::prints_to_terminal() { return !current_sink() && isatty(STDOUT_FILENO) != 0; }

void detail::draw(std::string_view text) { write_to(stdout, text); }

}  // namespace spool
