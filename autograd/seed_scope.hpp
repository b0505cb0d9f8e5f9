#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "spool/autograd/random.hpp"

namespace spool::random {

/// While one lives, what a SeedGenerator gives on this thread depends only on the generator's seed, the
/// scope's `place`, and how often it has been asked within the scope. Its own counter stays as it is.
///
/// A Dataset makes each batch in one, so that augmentation repeats exactly on any thread and after a resume.
class SeedScope {
 public:
  explicit SeedScope(Seed place);
  ~SeedScope();
  SeedScope(const SeedScope&) = delete;
  SeedScope& operator=(const SeedScope&) = delete;

  /// The next Seed for the generator at the address `generator`, or nothing outside a scope.
  static std::optional<Seed> draw(const void* generator, std::uint64_t seed);

 private:
  Seed place_;
  std::vector<std::pair<const void*, std::uint64_t>> draws_;
  SeedScope* outer_;
};

}  // namespace spool::random
