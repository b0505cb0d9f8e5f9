#include "spool/kernels/cuda/hazards.hpp"

#include <cstring>

namespace spool::kernels::cuda {

std::vector<std::size_t> Hazards::add(std::string_view launch) {
  const std::size_t own = ancestors_.size();
  Launches conflicts;
  for (std::uint64_t word = 0; launch.size() >= sizeof word; launch.remove_prefix(sizeof word)) {
    const bool writes = word == writable_mark;
    std::memcpy(&word, launch.data(), sizeof word);
    std::uintptr_t buffer = find_buffer_(word);
    if (buffer == 0 && writes) buffer = word;  // such as a library's handle
    if (buffer == 0) continue;
    Users& users = users_[buffer];
    conflicts |= writes ? users.all : users.writers;
    users.all[own] = true;
    if (writes) users.writers[own] = true;
  }

  std::vector<std::size_t> parents;
  Launches ancestors;
  for (std::size_t earlier = own; earlier-- > 0;) {
    if (!conflicts[earlier] || ancestors[earlier]) continue;
    parents.push_back(earlier);
    ancestors |= ancestors_[earlier];
    ancestors[earlier] = true;
  }
  ancestors_.push_back(ancestors);
  return parents;
}

}  // namespace spool::kernels::cuda
