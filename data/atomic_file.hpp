#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace spool {

/// Has `write` make a temporary file, syncs it to the disk and renames it to `path`. Whatever fails, and
/// whenever the process dies, `path` holds either its earlier content or all of the new.
///
/// The temporary file lies in a hidden folder beside `path`. If the process dies, the next save to `path`
/// removes that folder. Saves to one path take turns.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path& temporary)>& write);

/// Replaces the file with `bytes` in the same way.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace spool
