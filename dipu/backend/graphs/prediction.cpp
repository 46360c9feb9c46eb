// The shapes come from the op's meta function. An op that has none is rehearsed: it runs once on
// zeros, on a stream that is not being captured.
#include "dipu/backend/graphs/prediction.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/StreamGuard.h>

#include <unordered_map>

#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/recorder.h"
#include "dipu/backend/device/generator.h"
#include "dipu/backend/fallback/compound.h"
#include "dipu/backend/kernels/operands.h"

namespace dipu::backend {
namespace {

// A call on stand-ins for the device's tensors.
struct Trial {
  Stack results;
  std::vector<Tensor> stand_ins;
  std::unordered_map<const c10::TensorImpl*, Tensor> originals;
};

Trial try_on(c10::Device device, const c10::OperatorHandle& op, const Stack& arguments) {
  Trial trial{.results = arguments};
  for (IValue& argument : trial.results) {
    if (argument.isDevice()) argument = device;
    if (argument.isGenerator()) argument = IValue();
    convert_tensors(argument, [&](const Tensor& tensor) {
      if (tensor.is_cpu()) return tensor;
      const Tensor& stand_in = trial.stand_ins.emplace_back(
          at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(device)));
      trial.originals.emplace(stand_in.unsafeGetTensorImpl(), tensor);
      return device.is_meta() ? stand_in : stand_in.zero_();
    });
  }
  op.callBoxed(trial.results);
  return trial;
}

Trial rehearse(const c10::OperatorHandle& op, Device& device, const Stack& arguments) {
  const c10::StreamGuard never_captured(to_torch(device.default_stream()));
  const FixedDraw any_numbers({});
  return try_on(label_of(device), op, arguments);
}

Trial run_trial(const c10::OperatorHandle& op, Device& device, const Stack& arguments) {
  if (has_wrong_meta_function(op)) return rehearse(op, device, arguments);
  try {
    return try_on(at::kMeta, op, arguments);
  } catch (const std::exception&) {
    // If the arguments are at fault, this raises the error of the eager op.
    return rehearse(op, device, arguments);
  }
}

}  // namespace

Prediction predict(const c10::OperatorHandle& op, Stream& stream, const Stack& arguments) {
  Trial trial = run_trial(op, stream.device(), arguments);
  for (const Tensor& stand_in : trial.stand_ins) {
    const Tensor& original = trial.originals.at(stand_in.unsafeGetTensorImpl());
    if (original.sizes() != stand_in.sizes()) original.resize_(stand_in.sizes());
  }
  Prediction prediction{.results = std::move(trial.results)};
  for (IValue& result : prediction.results) {
    bool is_new = false;
    convert_tensors(result, [&](const Tensor& model) {
      const auto known = trial.originals.find(model.unsafeGetTensorImpl());
      if (known != trial.originals.end()) return known->second;
      if (is_compound(model)) {
        recorder().refuse(stream, "Making a sparse, nested or quantized tensor");
      }
      is_new = true;
      const bool repeats = at::has_internal_overlap(model) == at::MemOverlap::Yes;
      return new_tensor(stream, model.scalar_type(), model.sizes(),
                        repeats ? c10::IntArrayRef() : model.strides());
    });
    prediction.allocated.push_back(is_new ? result : IValue());
  }
  return prediction;
}

}  // namespace dipu::backend
