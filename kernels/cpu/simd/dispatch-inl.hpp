// Ends a file of jobs. It defines `run` for the variant SPOOL_JOBS, which passes each job to the file's
// `execute` for this processor. It has no guard, since it is compiled once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace spool::kernels::cpu::simd::HWY_NAMESPACE {

static void execute_any(const SPOOL_JOBS& job) {
  std::visit([](const auto& each) HWY_ATTR { execute(each); }, job);
}

}  // namespace spool::kernels::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::kernels::cpu::simd {

HWY_EXPORT(execute_any);
// NOLINTNEXTLINE(misc-definitions-in-headers): each file that includes this has its own SPOOL_JOBS
void run(const SPOOL_JOBS& job) { HWY_DYNAMIC_DISPATCH(execute_any)(job); }

}  // namespace spool::kernels::cpu::simd
#endif
