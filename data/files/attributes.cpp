#include "spool/data/files/attributes.hpp"

#ifdef __linux__
#include <linux/limits.h>
#include <sys/xattr.h>
#endif

#include <vector>

namespace spool {

#ifdef __linux__

std::optional<FileAttributes> read_attributes(int descriptor) {
  std::vector<char> names(XATTR_LIST_MAX);
  std::vector<char> value(XATTR_SIZE_MAX);
  const ssize_t length = ::flistxattr(descriptor, names.data(), names.size());
  FileAttributes found;
  for (ssize_t at = 0; at < length;) {
    const std::string name = names.data() + at;
    const ssize_t size = ::fgetxattr(descriptor, name.c_str(), value.data(), value.size());
    if (size < 0) return std::nullopt;
    found[name].assign(value.begin(), value.begin() + size);
    at += std::ssize(name) + 1;
  }
  return found;
}

void give_attributes(int descriptor, const FileAttributes& attributes) {
  ::fremovexattr(descriptor, "system.posix_acl_access");  // which a new file has from its folder
  for (const auto& [name, value] : attributes)
    ::fsetxattr(descriptor, name.c_str(), value.data(), value.size(), 0);
}

#else

std::optional<FileAttributes> read_attributes(int /*descriptor*/) { return FileAttributes(); }
void give_attributes(int /*descriptor*/, const FileAttributes& /*attributes*/) {}

#endif

}  // namespace spool
