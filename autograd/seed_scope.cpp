#include "spool/autograd/seed_scope.hpp"

namespace spool::random {
namespace {

thread_local SeedScope* innermost = nullptr;

}  // namespace

SeedScope::SeedScope(Seed place) : place_(place), outer_(std::exchange(innermost, this)) {}

SeedScope::~SeedScope() { innermost = outer_; }

std::optional<Seed> SeedScope::draw(const void* generator, std::uint64_t seed) {
  if (innermost == nullptr) return {};
  auto& draws = innermost->draws_;
  auto entry =
      std::find_if(draws.begin(), draws.end(), [&](const auto& other) { return other.first == generator; });
  if (entry == draws.end()) entry = draws.emplace(entry, generator, 0);

  // Large odd factors keep small changes of the three numbers from cancelling out.
  const Seed place = innermost->place_;
  return Seed(seed + place.seed * 0x9E3779B97F4A7C15 + ++entry->second * 0xD1B54A32D192ED03, place.counter);
}

}  // namespace spool::random
