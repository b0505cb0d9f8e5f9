// Matrix products, and every call of cuBLAS.

#include <cublas_v2.h>

#include <limits>

#include "spool/kernels/cuda/cuda.hpp"
#include "spool/kernels/cuda/gpu.hpp"

namespace spool::kernels::cuda {
namespace {

void check_cublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("matmul: cuBLAS failed: {}", cublasGetStatusString(status));
}

/// With a workspace of its own, a handle gives the same bits from run to run.
struct Handle {
  explicit Handle(Device device) : workspace(device, workspace_size) {
    const auto lock = use(device);
    check_cublas(cublasCreate(&handle));
    check_cublas(cublasSetStream(handle, flushed_stream(device)));
    // Or else it would allocate one for each graph. Setting the stream would undo this.
    check_cublas(cublasSetWorkspace(handle, workspace.writable().get(), workspace_size));
  }

  static constexpr Index workspace_size = 32 << 20;  // what its manual recommends for the largest GPUs

  DeviceArray<std::byte> workspace;
  cublasHandle_t handle = nullptr;
};

/// A handle does one product at a time. The gradients of weights, whose first factor is transposed, have
/// their own, so that they run beside the rest of the backward pass.
struct Cublas {
  explicit Cublas(Device device) : plain(device), transposed(device) {}

  Handle plain, transposed;
};

int narrow(Index size) {
  constexpr int most = std::numeric_limits<int>::max();
  if (size > most) fail("matmul: on a GPU, a size is at most {}; received {}", most, size);
  return static_cast<int>(size);
}

/// One side of a product, as cuBLAS takes it.
struct Matrices {
  const void* start;
  cublasOperation_t operation;
  int row_size;
  Index step;  ///< from one matrix to the next
};

/// One side of a product: a row-major matrix for each place in `stack`, or one for all.
struct Factor {
  Factor(const Tensor& x, bool is_transposed, const Shape& stack) : values(x), transposed(is_transposed) {
    const Index count = x.shape().slice(0, -2).size();
    if (count > 1) step = x.size() / count;
    if (count > 1 && count < stack.size()) values = cuda::broadcast_to(x, stack + x.shape().slice(-2));
  }

  template <class T>
  Matrices matrices() const {
    return {elements<T>(values), transposed ? CUBLAS_OP_T : CUBLAS_OP_N, narrow(values.shape()[-1]), step};
  }

  Tensor values;
  bool transposed;
  Index step = 0;
};

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, Transposes transposes, Precision precision) {
  const Shape stack = broadcast_shapes("matmul", a.shape().slice(0, -2), b.shape().slice(0, -2));
  Index rows = a.shape()[transposes.a ? -1 : -2];
  const Index depth = a.shape()[transposes.a ? -2 : -1];
  const Index columns = b.shape()[transposes.b ? -2 : -1];
  const Shape shape = stack + Shape{rows, columns};
  if (depth == 0 || shape.size() == 0) return filled(shape, 0, a.dtype(), a.device());

  Tensor c = empty_like(a, shape);
  const Factor left(a, transposes.a, stack);
  const Factor right(b, transposes.b, stack);
  Index count = stack.size();
  if (right.step == 0 && !transposes.a) rows *= std::exchange(count, 1);  // The stack is one tall matrix

  const Cublas& cublas = state_of<Cublas>(a.device());
  const Writable handle((transposes.a ? cublas.transposed : cublas.plain).handle);
  const bool is_wide = a.dtype() == DType::float64;
  const cudaDataType type = is_wide ? CUDA_R_64F : CUDA_R_32F;
  const cublasComputeType_t arithmetic = is_wide                            ? CUBLAS_COMPUTE_64F
                                         : precision == Precision::bfloat16 ? CUBLAS_COMPUTE_32F_FAST_16BF
                                         : spool::cuda::tf32_is_allowed()   ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                            : CUBLAS_COMPUTE_32F;
  visit_float("matmul", a.dtype(), [&]<class T>(T) {
    // cuBLAS is column-major, so it sees each matrix transposed, and is asked for the transpose: b' a'.
    enqueue(a.device(), [handle, type, arithmetic, first = right.matrices<T>(), second = left.matrices<T>(),
                         result = writable<T>(c), m = narrow(columns), n = narrow(rows), k = narrow(depth),
                         batch = narrow(count)](cudaStream_t) {
      const T one = 1;
      const T zero = 0;
      check_cublas(cublasGemmStridedBatchedEx(handle.get(), first.operation, second.operation, m, n, k,
                                              &one,                                              //
                                              first.start, type, first.row_size, first.step,     //
                                              second.start, type, second.row_size, second.step,  //
                                              &zero, result.get(), type, m, Index{m} * n,        //
                                              batch, arithmetic, CUBLAS_GEMM_DEFAULT));
    });
  });
  return c;
}

}  // namespace spool::kernels::cuda
