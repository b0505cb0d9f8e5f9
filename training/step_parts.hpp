#pragma once

// What the usual training step shares with one of the user's own.

#include "spool/autograd/rollback.hpp"
#include "spool/training/compiled.hpp"

namespace spool {

// These two refuse through when_read, so their arguments must live until the Readback finishes.

void require_finite(const Tensor& loss);
/// Of those that have changed.
void require_finite(const Rollback& statistics);

/// Gives every replica the sums of the totals and gradients, the mean of each statistic that has changed on
/// any replica, and the learning rate of rank 0.
void merge(const Replicas& replicas, const Share& share, const optim::Optimizer& optimizer,
           const Rollback& statistics, Totals& totals, std::vector<Tensor>& gradients);

/// Model::train_step. It may call `meanwhile` before it waits for the device.
Logs run_train_step(const Model& model, const Batch& part, const Replicas& replicas,
                    const std::function<void()>& meanwhile = {});

/// Runs CompileOptions::step on this replica's part of a batch, and adds to the sums. If it throws, nothing
/// has changed. In training the replicas' `totals` are merged; in evaluation the caller adds them up.
void run_own_step(const Model& model, const Batch& part, const Replicas& replicas, bool training,
                  Totals& totals, Figures& figures);

}  // namespace spool
