#include "spool/tensor/storage.hpp"

#include <vector>

#include "spool/tensor/locks.hpp"
#include "spool/tensor/memory.hpp"
#include "spool/tensor/xtensor_headers.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t max_forms = 6;

template <class T>
struct PoolAllocator {
  using value_type = T;
  T* allocate(std::size_t count) { return static_cast<T*>(allocate_buffer(count * sizeof(T))); }
  void deallocate(T* buffer, std::size_t count) noexcept { free_buffer(buffer, count * sizeof(T)); }
  bool operator==(const PoolAllocator&) const = default;
};

// A few elements live inside the storage itself, which spares a scalar op the visit to the pool.
using SmallContainer = std::array<std::byte, 64>;
using PooledContainer = xt::uvector<std::byte, PoolAllocator<std::byte>>;

}  // namespace

struct Storage::Forms {
  struct Entry {
    const void* origin;
    Shape shape;
    FormKey key;
    Form form;
  };
  WorkMutex mutex;
  std::vector<Entry> entries;
};

Storage::Storage() = default;
Storage::~Storage() = default;

std::shared_ptr<Storage> Storage::allocate(std::size_t bytes) {
  if (bytes <= sizeof(SmallContainer)) return std::make_shared<StorageIn<SmallContainer>>();
  return std::make_shared<StorageIn<PooledContainer>>(bytes);
}

void Storage::reset_forms() {
  if (!forms_) forms_ = std::make_unique<Forms>();
  const std::lock_guard lock(forms_->mutex);
  if (forms_->entries.empty()) return;
  const std::lock_guard publishing(table_mutex);
  forms_->entries.clear();
}

Storage::Form Storage::form(const void* origin, const Shape& shape, const FormKey& key,
                            const std::function<Form()>& make) {
  if (!forms_) return make();
  const std::lock_guard lock(forms_->mutex);
  auto& entries = forms_->entries;
  for (const Forms::Entry& entry : entries) {
    if (entry.origin == origin && entry.key == key && entry.shape == shape) return entry.form;
  }
  Forms::Entry made{origin, shape, key, make()};
  const std::lock_guard publishing(table_mutex);
  if (entries.size() == max_forms) entries.erase(entries.begin());
  entries.push_back(std::move(made));
  return entries.back().form;
}

}  // namespace spool::detail
