#pragma once

// Everything that a program needs. Each header below is the reference for its part.

#include "spool/tensor/memory.hpp"
#include "spool/tensor/names.hpp"
#include "spool/tensor/output.hpp"
#include "spool/tensor/xtensor.hpp"

#include "spool/kernels/threads.hpp"

#include "spool/autograd/custom_op.hpp"
#include "spool/autograd/gradcheck.hpp"
#include "spool/autograd/ops.hpp"
#include "spool/autograd/random.hpp"
#include "spool/autograd/tape.hpp"
#include "spool/autograd/variable.hpp"

#include "spool/layers/activation_layers.hpp"
#include "spool/layers/base/gradcheck.hpp"
#include "spool/layers/base/registry.hpp"
#include "spool/layers/convolution.hpp"
#include "spool/layers/core.hpp"
#include "spool/layers/image.hpp"
#include "spool/layers/lambda.hpp"
#include "spool/layers/layer.hpp"
#include "spool/layers/merging.hpp"
#include "spool/layers/mixed_precision.hpp"
#include "spool/layers/normalization.hpp"
#include "spool/layers/pooling.hpp"
#include "spool/layers/regularization.hpp"
#include "spool/layers/reshaping.hpp"
#include "spool/layers/sequence/attention.hpp"
#include "spool/layers/sequence/embedding.hpp"
#include "spool/layers/sequence/recurrent.hpp"

#include "spool/losses/losses.hpp"
#include "spool/metrics/metrics.hpp"
#include "spool/optim/optimizers.hpp"

#include "spool/data/csv.hpp"
#include "spool/data/dataset.hpp"
#include "spool/data/datasets.hpp"
#include "spool/data/image.hpp"
#include "spool/data/image_dataset.hpp"
#include "spool/data/npy.hpp"
#include "spool/data/windows.hpp"

#include "spool/models/applications/resnet.hpp"
#include "spool/models/model.hpp"
#include "spool/models/profile.hpp"
#include "spool/training/augment.hpp"
#include "spool/training/callbacks/callbacks.hpp"

#include "spool/io/safetensors/safetensors.hpp"
#include "spool/io/tensorboard/tensorboard.hpp"

#include "spool/plots/plots.hpp"
