#include "spool/kernels/window.hpp"

#include "spool/tensor/names.hpp"

namespace spool {
namespace {

std::vector<std::string_view> padding_names() { return {"valid", "same", "causal"}; }

}  // namespace

Padding::Padding(std::string_view name)
    : kind_(static_cast<Kind>(find_name("padding", name, padding_names()))) {}

std::string to_string(Padding padding) { return std::string(padding_names()[padding.kind()]); }

}  // namespace spool
