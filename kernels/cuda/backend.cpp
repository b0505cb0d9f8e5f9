#include "spool/kernels/cuda/backend.hpp"

namespace spool::kernels::cuda {
namespace {

bool product(const Primitive& op) { return op.kind == Primitive::conv || op.kind == Primitive::dense; }
bool residual(const Primitive& op) { return op.kind == Primitive::add; }
bool any_norm(const Primitive& op) { return op.kind == Primitive::batch_norm; }
bool fixed_norm(const Primitive& op) { return any_norm(op) && !op.batch_statistics; }
bool any_activation(const Primitive& op) { return op.kind == Primitive::activation; }
bool sloped_by_output(const Primitive& op) { return any_activation(op) && slope_from_output(op.function); }
bool clamp(const Primitive& op) { return any_activation(op) && is_clamp(op.function); }

// What follows cuDNN or cuBLAS is one pass over their result, and so is a batch norm with its followers.
constexpr bool optional = true;
const std::vector<Pattern> fused{
    {.kernel = Pattern::epilogue,
     .has_backward = false,
     .head = {{product}},
     .middle = {},
     .tail = {{fixed_norm, optional}, {residual, optional}, {any_activation, optional}}},
    {.kernel = Pattern::epilogue,
     .has_backward = true,
     .head = {{product}},
     .middle = {},
     .tail = {{sloped_by_output, optional}}},
    {.kernel = Pattern::normalize,
     .has_backward = true,
     .head = {{any_norm}},
     .middle = {},
     .tail = {{residual, optional}, {clamp, optional}}},
    {.kernel = Pattern::normalize,
     .has_backward = true,
     .head = {{any_norm}},
     .middle = {},
     .tail = {{any_activation}}}};

#define SPOOL_ENTRY(name, ...) cuda::name,
constinit const Backend table{{"cuda", device_count, allocate, release, copy},
                              []() -> const std::vector<Pattern>& { return fused; },
                              SPOOL_KERNELS(SPOOL_ENTRY, SPOOL_ENTRY)};

bool register_table() {
  register_backend(table);
  device_sums = {&table, connect};
  return true;
}

}  // namespace

// spool::cuda tells the linker that this symbol is wanted, so a program need not name it.
extern "C" const bool spool_cuda_is_registered = register_table();

}  // namespace spool::kernels::cuda
