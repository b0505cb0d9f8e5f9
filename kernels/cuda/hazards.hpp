#pragma once

// Which launches may run side by side in a graph. It follows from the addresses that they have captured.

#include <bitset>
#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "spool/tensor/shape.hpp"

namespace spool::kernels::cuda {

inline constexpr std::uint64_t writable_mark = 0xC0DA'57A7'E0FF'1CE5;

/// The address of something that a launch changes. Every other address that a launch captures must point to
/// const. The mark tells the two kinds apart in its bytes.
template <class T>
class Writable {
 public:
  constexpr Writable(T* first = nullptr) : first_(first) {}

  constexpr T* get() const { return first_; }
  constexpr auto& operator[](Index i) const { return first_[i]; }
  constexpr explicit operator bool() const { return first_ != nullptr; }

 private:
  [[maybe_unused]] std::uint64_t mark_ = writable_mark;
  T* first_;
};

/// The start of the buffer that holds an address, or 0 if none does.
using FindBuffer = std::function<std::uintptr_t(std::uintptr_t)>;

/// Follows launches in their order. Two keep that order if one writes a buffer that the other reads or
/// writes.
class Hazards {
 public:
  static constexpr std::size_t max_launches = 256;

  explicit Hazards(FindBuffer find_buffer) : find_buffer_(std::move(find_buffer)) {}

  /// Takes the bytes of the next launch, and gives the numbers of the fewest earlier ones that it must wait
  /// for. A number that looks like an address can only make it wait for more.
  std::vector<std::size_t> add(std::string_view launch);

 private:
  using Launches = std::bitset<max_launches>;
  struct Users {
    Launches writers;
    Launches all;
  };

  FindBuffer find_buffer_;
  std::unordered_map<std::uintptr_t, Users> users_;  // of each buffer
  std::vector<Launches> ancestors_;                  // of each launch
};

}  // namespace spool::kernels::cuda
