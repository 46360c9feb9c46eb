// The ops of NVIDIA's flash and memory-efficient attention kernels. Jagged tensors, `varlen_attn`,
// causal biases and graphs that were exported on a GPU call them directly.
#include "dipu/backend/adapters/adapter.h"
#include "dipu/backend/adapters/blockwise_attention.h"
#include "dipu/backend/adapters/kernel_support.h"

namespace dipu::backend {
namespace {

// Each kernel has two ops. The outer one takes (batch, heads, tokens, features), as
// `scaled_dot_product_attention` does. The inner one takes tokens before heads, and for flash
// attention over packed sequences, no batch.
class Call : public NamedArguments {
 public:
  Call(const c10::OperatorHandle& op, const Stack& stack)
      : NamedArguments(op, stack),
        is_outer_(op.schema().name().starts_with("aten::_scaled_dot_product")),
        has_batch_(tensor("query").dim() != 3) {}

  [[nodiscard]] bool is_outer() const { return is_outer_; }
  [[nodiscard]] bool has_batch() const { return has_batch_; }

  [[nodiscard]] Tensor heads_first(std::string_view name) const {
    const Tensor input = has_batch_ ? tensor(name) : tensor(name).unsqueeze(0);
    TORCH_CHECK(input.dim() == 4, "Attention's ", name, " must have 4 dimensions, or 3 for packed ",
                "sequences, but has size ", tensor(name).sizes());
    return is_outer_ ? input : input.transpose(1, 2);
  }

  [[nodiscard]] Tensor as_given(const Tensor& heads_first) const {
    const Tensor result = is_outer_ ? heads_first : heads_first.transpose(1, 2);
    return has_batch_ ? result : result.squeeze(0);
  }

  [[nodiscard]] Tensor like(std::string_view name, const Tensor& heads_first) const {
    return laid_out_like(tensor(name), as_given(heads_first));
  }

  [[nodiscard]] bool is_true(std::string_view name) const {
    return (*this)[name].toOptional<bool>().value_or(false);
  }

 private:
  bool is_outer_;
  bool has_batch_;
};

std::vector<int64_t> integers_of(const Tensor& integers) {
  const Tensor values = integers.to(at::kCPU, at::kLong).contiguous();
  return {values.const_data_ptr<int64_t>(), values.const_data_ptr<int64_t>() + values.numel()};
}

Tensor to_device(int64_t value, const Tensor& neighbour) {
  return neighbour.new_full({}, value, at::kLong);
}

// `key_lengths` may leave the end of each sequence's keys unused.
std::vector<Sequence> packed_sequences(const Tensor& query_bounds, const Tensor& key_bounds,
                                       const Tensor& key_lengths) {
  TORCH_CHECK(key_bounds.defined() && key_bounds.numel() == query_bounds.numel() &&
                  (!key_lengths.defined() || key_lengths.numel() + 1 == key_bounds.numel()),
              "Queries and keys must be packed into the same number of sequences");
  const std::vector<int64_t> queries = integers_of(query_bounds);
  const std::vector<int64_t> keys = integers_of(key_bounds);
  const std::vector<int64_t> used =
      integers_of(key_lengths.defined() ? key_lengths : key_bounds.diff());
  std::vector<Sequence> sequences;
  sequences.reserve(used.size());
  for (size_t i = 0; i < used.size(); ++i) {
    sequences.push_back({{queries[i], queries[i + 1] - queries[i]}, {keys[i], used[i]}});
  }
  return sequences;
}

Attention read_inputs(const Call& call, const Tensor& query_bounds, const Tensor& key_bounds,
                      const Tensor& key_lengths) {
  Attention attention{.query = call.heads_first("query"),
                      .key = call.heads_first("key"),
                      .value = call.heads_first("value"),
                      .scale = call["scale"].toOptional<double>(),
                      .dropout = call["dropout_p"].toOptional<double>().value_or(0)};
  if (query_bounds.defined()) {
    attention.sequences = packed_sequences(query_bounds, key_bounds, key_lengths);
  } else {
    TORCH_CHECK_NOT_IMPLEMENTED(!key_lengths.defined(),
                                "dipu takes key lengths only for packed sequences.");
    attention.sequences = {{{0, attention.query.size(2)}, {0, attention.key.size(2)}}};
  }
  return attention;
}

// Blocks take one offset each of a generator of their own. Its seed comes from the device's.
void draw_dropout(Attention& attention) {
  if (attention.dropout == 0) return;
  attention.dropout_seed = attention.query.new_empty({}, at::kLong).random_().item<int64_t>();
}

Attention read_flash(const Call& call) {
  for (const char* option : {"alibi_slopes", "block_table"}) {
    TORCH_CHECK_NOT_IMPLEMENTED(!call.tensor(option).defined(), "dipu's flash attention has no ",
                                option, ". Use scaled_dot_product_attention with a mask.");
  }
  TORCH_CHECK_NOT_IMPLEMENTED(!call.is_true("return_debug_mask"),
                              "dipu's flash attention has no debug mask.");
  Attention attention = read_inputs(call, call.has_batch() ? Tensor() : call.tensor("cum_seq_q"),
                                    call.tensor("cum_seq_k"), call.tensor("seqused_k"));
  const auto reach = [&](std::string_view name) {
    return call.integer(name).value_or(-1) >= 0 ? call.integer(name) : std::nullopt;
  };
  attention.aligns_ends = true;
  attention.reach_before = reach("window_size_left");
  attention.reach_after = call.is_true("is_causal") ? 0 : reach("window_size_right");
  return attention;
}

void flash_forward(const c10::OperatorHandle& op, Stack* stack) {
  const Call call(op, *stack);
  Attention attention = read_flash(call);
  TORCH_CHECK(attention.value.size(3) == attention.query.size(3),
              "Flash attention needs as many features in the value as in the query");
  draw_dropout(attention);
  const auto [heads_first, totals] = attend(attention);
  const Tensor& query = attention.query;
  const Tensor logsumexp = call.has_batch() ? totals : totals.squeeze(0);
  if (const Tensor out = call.tensor("out"); out.defined()) {
    out.copy_(call.as_given(heads_first));
    return call.finish(*stack, logsumexp);
  }
  const Tensor output = call.like("query", heads_first);
  const Tensor state = query.new_zeros({2}, at::kLong);
  state[0].fill_(attention.dropout_seed);
  const Tensor unused = query.new_zeros({}, at::kUInt64);
  if (call.is_outer()) {
    call.finish(*stack, output, logsumexp, Tensor(), Tensor(), query.size(2), attention.key.size(2),
                state.view(at::kUInt64), unused, query.new_empty({0}));
  } else {
    call.finish(*stack, output, logsumexp, state.view(at::kUInt64), unused, query.new_empty({0}));
  }
}

void flash_backward(const c10::OperatorHandle& op, Stack* stack) {
  const Call call(op, *stack);
  if (!call.tensor("grad_out").defined()) return call.finish(*stack, Tensor(), Tensor(), Tensor());
  Attention attention = read_flash(call);
  if (attention.dropout > 0) {
    attention.dropout_seed =
        integers_of(call.tensor(call.is_outer() ? "philox_seed" : "rng_state")).at(0);
  }
  const Tensor totals = call.tensor("logsumexp");
  const AttentionGradients to = attend_backward(
      attention, {call.heads_first("out"), call.has_batch() ? totals : totals.unsqueeze(0)},
      call.heads_first("grad_out"), /*wants_bias=*/false);
  call.finish(*stack, call.like("query", to.query), call.like("key", to.key),
              call.like("value", to.value));
}

Attention read_efficient(const Call& call) {
  enum Mask : uint8_t { kNone, kCausalFromStart, kCausalFromEnd };
  Attention attention = read_inputs(call, call.tensor("cu_seqlens_q"), call.tensor("cu_seqlens_k"),
                                    call.tensor("seqlen_k"));
  const int64_t mask = call.integer("custom_mask_type")
                           .value_or(call.is_true("is_causal") ? kCausalFromStart : kNone);
  TORCH_CHECK(mask >= kNone && mask <= kCausalFromEnd, "custom_mask_type must be 0, 1 or 2");
  attention.aligns_ends = mask == kCausalFromEnd;
  if (mask != kNone) attention.reach_after = 0;
  if (const int64_t window = call.integer("window_size").value_or(0); window > 0) {
    attention.reach_before = window - 1;
  }
  if (const Tensor bias = call.tensor(call.is_outer() ? "attn_bias" : "bias"); bias.defined()) {
    TORCH_CHECK(!call.tensor("cu_seqlens_q").defined(), "Packed sequences cannot have a bias");
    const c10::IntArrayRef size = attention.query.sizes();
    attention.bias = bias.expand({size[0], size[1], size[2], attention.key.size(2)});
  }
  return attention;
}

int64_t padded_to(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

// This kernel keeps the logsumexp in padded rows, a row for each batch entry or packed sequence.
// `visit` gets each part of it in both forms.
void for_each_row(const Attention& attention, const Tensor& packed, const Tensor& padded,
                  c10::function_ref<void(const Tensor&, const Tensor&)> visit) {
  int64_t row = 0;
  for (const auto& [queries, keys] : attention.sequences) {
    visit(packed.narrow(2, queries.begin, queries.length),
          padded.narrow(0, row, packed.size(0)).narrow(2, 0, queries.length));
    row += packed.size(0);
  }
}

Tensor tokens_outermost(const Tensor& heads_first) {
  return heads_first.transpose(1, 2).contiguous().transpose(1, 2);
}

void efficient_forward(const c10::OperatorHandle& op, Stack* stack) {
  const Call call(op, *stack);
  Attention attention = read_efficient(call);
  draw_dropout(attention);
  const auto [heads_first, totals] = attend(attention);
  const Tensor& query = attention.query;
  const bool is_packed = call.tensor("cu_seqlens_q").defined();
  const int64_t longest_query =
      is_packed ? call.integer("max_seqlen_q").value_or(query.size(2)) : query.size(2);
  const bool keeps_totals = call.is_true("compute_log_sumexp");
  const Tensor logsumexp =
      totals.new_zeros({query.size(0) * std::ssize(attention.sequences), query.size(1),
                        keeps_totals ? padded_to(longest_query, 32) : 0});
  if (keeps_totals) {
    for_each_row(attention, totals, logsumexp,
                 [](const Tensor& packed, const Tensor& padded) { padded.copy_(packed); });
  }
  call.finish(*stack, call.as_given(tokens_outermost(heads_first)), logsumexp,
              to_device(attention.dropout_seed, query), to_device(0, query));
  if (!call.is_outer()) {
    torch::jit::push(*stack, longest_query,
                     call.integer("max_seqlen_k").value_or(attention.key.size(2)));
  }
}

// The rows of a bias's gradient are padded to a multiple of 16.
Tensor mask_gradient(const Tensor& bias, const Tensor& expanded_gradient) {
  std::vector<int64_t> padded = bias.sizes().vec();
  padded.back() = padded_to(padded.back(), 16);
  return bias.new_empty(padded)
      .narrow(-1, 0, bias.size(-1))
      .copy_(expanded_gradient.sum_to_size(bias.sizes()));
}

void efficient_backward(const c10::OperatorHandle& op, Stack* stack) {
  const Call call(op, *stack);
  if (!call.tensor("grad_out_").defined()) {
    return call.finish(*stack, Tensor(), Tensor(), Tensor(), Tensor());
  }
  TORCH_CHECK_NOT_IMPLEMENTED(!call.is_true("shared_storage_dqdkdv"),
                              "dipu's attention gives each gradient a storage of its own.");
  Attention attention = read_efficient(call);
  if (attention.dropout > 0) attention.dropout_seed = integers_of(call.tensor("philox_seed")).at(0);
  const Tensor logsumexp = call.tensor("logsumexp");
  TORCH_CHECK(logsumexp.numel() > 0 || attention.query.numel() == 0,
              "Attention's backward needs a forward with compute_log_sumexp=True");
  const Tensor totals = logsumexp.new_zeros(attention.query.sizes().slice(0, 3));
  for_each_row(attention, totals, logsumexp,
               [](const Tensor& packed, const Tensor& padded) { packed.copy_(padded); });

  const Tensor bias = call.tensor(call.is_outer() ? "attn_bias" : "bias");
  const bool wants_bias =
      bias.defined() && (call.is_outer() ? call["grad_input_mask"].toBoolList().get(3)
                                         : call.is_true("bias_requires_grad"));
  const AttentionGradients to = attend_backward(attention, {call.heads_first("out"), totals},
                                                call.heads_first("grad_out_"), wants_bias);
  const auto laid_out = [&](std::string_view name, const Tensor& gradient) {
    return call.is_outer() ? tokens_outermost(gradient) : call.like(name, gradient);
  };
  call.finish(*stack, laid_out("query", to.query), laid_out("key", to.key),
              laid_out("value", to.value), wants_bias ? mask_gradient(bias, to.bias) : Tensor());
}

void add_nvidia_attention_adapters(Adapters& adapters) {
  const Adapter how{.reason =
                        "Only NVIDIA has this kernel, so attention is computed block by block."};
  adapters.add<kOnDevice, flash_forward>(
      {"_scaled_dot_product_flash_attention", "_flash_attention_forward",
       "_flash_attention_forward_no_dropout_inplace"},
      how);
  adapters.add<kOnDevice, flash_backward>(
      {"_scaled_dot_product_flash_attention_backward", "_flash_attention_backward"}, how);
  adapters.add<kOnDevice, efficient_forward>(
      {"_scaled_dot_product_efficient_attention", "_efficient_attention_forward"}, how);
  adapters.add<kOnDevice, efficient_backward>(
      {"_scaled_dot_product_efficient_attention_backward", "_efficient_attention_backward"}, how);
}
const AdapterFile kNvidiaAttentionAdapters(add_nvidia_attention_adapters);

}  // namespace
}  // namespace dipu::backend
