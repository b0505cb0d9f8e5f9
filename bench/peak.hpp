#pragma once

namespace spool::bench {

/// The best rate at which all threads together do float32 multiply-adds, counted as two operations each.
double peak_flops();

/// The best rate, in bytes read and written, at which all threads copy a buffer too large for the caches.
double peak_bytes();

}  // namespace spool::bench
