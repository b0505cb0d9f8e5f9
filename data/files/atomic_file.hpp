#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

namespace spool {

/// Has `write` make a temporary file, and gives `path` its content, with the effect of opening `path` for
/// writing: permissions apply, links are followed, and the file keeps its owner, mode and other names.
///
/// Where a rename has that effect, it is used. Then whatever fails, and whenever the process dies, `path`
/// holds either its earlier content or all of the new. Elsewhere, as for a pipe or a file with hard links,
/// the content is copied in once it is whole.
///
/// The temporary file lies in a hidden folder beside `path`, or failing that among the system's temporary
/// files. If the process dies, the next save to `path` removes that folder. Saves to one path take turns.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const std::filesystem::path& temporary)>& write);

/// Replaces the file with `bytes` in the same way.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace spool
