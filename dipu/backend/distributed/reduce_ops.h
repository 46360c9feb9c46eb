#pragma once

#include <array>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include "dipu/backend/distributed/plan.h"

namespace dipu::backend::distributed {

// PyTorch's name for each Combine, in its order.
constexpr std::array kReduceOps = {
    c10d::ReduceOp::SUM, c10d::ReduceOp::PRODUCT, c10d::ReduceOp::MIN, c10d::ReduceOp::MAX,
    c10d::ReduceOp::AVG, c10d::ReduceOp::BAND,    c10d::ReduceOp::BOR, c10d::ReduceOp::BXOR};

inline c10d::ReduceOp reduce_op_for(Combine combine) {
  return kReduceOps[static_cast<size_t>(combine)];
}

}  // namespace dipu::backend::distributed
