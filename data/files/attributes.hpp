#pragma once

// The extended attributes of open files, of which the access control list is one. POSIX has none, so only
// Linux's are known; elsewhere a file seems to have none.

#include <map>
#include <optional>
#include <string>

namespace spool {

using FileAttributes = std::map<std::string, std::string>;

/// Nothing, unless all can be read.
std::optional<FileAttributes> read_attributes(int descriptor);
/// Gives a new file those that this process may give.
void give_attributes(int descriptor, const FileAttributes& attributes);

}  // namespace spool
