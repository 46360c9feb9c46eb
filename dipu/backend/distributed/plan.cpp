// The plans that only move bytes.
#include "dipu/backend/distributed/plan.h"

#include <algorithm>

#include "dipu/backend/base/tiling.h"
#include "dipu/backend/memory/storage.h"

namespace dipu::backend::distributed {
namespace {

bool is_plain(const Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         tiling_of(tensor) == nullptr;
}

}  // namespace

Extent::Extent(const Tensor& tensor) {
  if (!tensor.has_storage() || tensor.numel() == 0) return;
  const auto base = reinterpret_cast<uintptr_t>(tensor.storage().data());
  begin = base + (tensor.storage_offset() * tensor.itemsize());
  end = base + bytes_reached(*tensor.unsafeGetTensorImpl());
}

Tensor Plan::reading(const Tensor& tensor) {
  if (is_plain(tensor)) return tensor.view({tensor.numel()});
  return tensor.new_empty(tensor.sizes()).copy_(tensor).view({tensor.numel()});
}

Tensor Plan::writing(const Tensor& tensor, bool is_also_read) {
  if (is_plain(tensor)) return tensor.view({tensor.numel()});
  const Tensor plain = tensor.new_empty(tensor.sizes());
  if (is_also_read) plain.copy_(tensor);
  on_arrival([tensor, plain] { tensor.copy_(plain); });
  return plain.view({tensor.numel()});
}

void Plan::add_step(Step step) {
  if (step.buffer().numel() > 0) steps_.push_back(std::move(step));
}

void Plan::add_transfer(Transfer transfer) {
  if (transfer.buffer.numel() > 0) transfers_.push_back(std::move(transfer));
}

void Plan::broadcast(const Tensor& tensor, int root) {
  const bool is_root = rank_ == root;
  add_step({.kind = Step::kBroadcast,
            .source = is_root ? reading(tensor) : Tensor(),
            .destination = is_root ? Tensor() : writing(tensor),
            .root = root});
}

void Plan::gather_everywhere(const Tensor& output, Tensor input) {
  const auto piece = [&](int rank) {
    return output.narrow(0, rank * input.numel(), input.numel());
  };
  if (abilities_->has_sharded_steps()) {
    const bool is_in_place = Extent(input).begin == Extent(piece(rank_)).begin;
    if (!is_in_place && Extent(input).meets(Extent(output))) input = input.clone();
    return add_step({.kind = Step::kAllGather, .source = input, .destination = output});
  }
  for (int peer = 0; peer < size_; ++peer) {
    add_transfer({input, peer, /*is_sent=*/true});
    add_transfer({piece(peer), peer, /*is_sent=*/false});
  }
}

void Plan::all_gather(const Tensor& output, const Tensor& input) {
  const Tensor flat = writing(output);
  gather_everywhere(flat, reading(input));
}

void Plan::all_gather(at::TensorList outputs, const Tensor& input) {
  const Tensor flat = reading(input);
  const auto is_even = [&](const Tensor& output) { return output.numel() == flat.numel(); };
  if (abilities_->has_sharded_steps() && std::ranges::all_of(outputs, is_even)) {
    const Tensor rows = flat.new_empty({size_, flat.numel()});
    on_arrival([rows, outputs = outputs.vec()] {
      for (int64_t i = 0; i < rows.size(0); ++i) outputs[i].copy_(rows[i].view(outputs[i].sizes()));
    });
    return gather_everywhere(rows.flatten(), flat);
  }
  for (int peer = 0; peer < size_; ++peer) {
    add_transfer({flat, peer, /*is_sent=*/true});
    receive(outputs[peer], peer);
  }
}

void Plan::send(const Tensor& tensor, int peer, int tag) {
  add_transfer({reading(tensor), peer, /*is_sent=*/true, tag});
}

void Plan::receive(const Tensor& tensor, int peer, int tag) {
  add_transfer({writing(tensor), peer, /*is_sent=*/false, tag});
}

void Plan::receive_pieces(const Tensor& tensor, c10::IntArrayRef counts) {
  const std::vector<Tensor> pieces = writing(tensor).split_with_sizes(counts);
  for (int peer = 0; peer < size_; ++peer) add_transfer({pieces[peer], peer, /*is_sent=*/false});
}

void Plan::all_to_all(const Tensor& output, c10::IntArrayRef received, const Tensor& input,
                      c10::IntArrayRef sent) {
  const Tensor destination = writing(output);
  Tensor source = reading(input);
  if (!abilities_->has_all_to_all()) {
    const std::vector<Tensor> outgoing = source.split_with_sizes(sent);
    const std::vector<Tensor> incoming = destination.split_with_sizes(received);
    for (int peer = 0; peer < size_; ++peer) {
      add_transfer({outgoing[peer], peer, /*is_sent=*/true});
      add_transfer({incoming[peer], peer, /*is_sent=*/false});
    }
    return;
  }
  if (Extent(source).meets(Extent(destination))) source = source.clone();
  // A rank that has nothing to send or to receive must still take part.
  const auto not_empty = [](const Tensor& flat) {
    return flat.numel() > 0 ? flat : flat.new_empty({1});
  };
  Step step{
      .kind = Step::kAllToAll, .source = not_empty(source), .destination = not_empty(destination)};
  for (int peer = 0; peer < size_; ++peer) {
    step.sent_bytes.push_back(sent[peer] * source.itemsize());
    step.received_bytes.push_back(received[peer] * destination.itemsize());
  }
  add_step(std::move(step));
}

void Plan::deliver_own_transfers() {
  std::vector<Tensor> sent;
  std::vector<Tensor> received;
  for (const Transfer& each : transfers_) {
    if (each.peer == rank_) (each.is_sent ? sent : received).push_back(each.buffer);
  }
  TORCH_CHECK_VALUE(std::ranges::equal(sent, received, {}, &Tensor::nbytes, &Tensor::nbytes),
                    "Rank ", rank_,
                    " can send to itself only in a batch that receives as many bytes from itself.");
  std::erase_if(transfers_, [&](const Transfer& each) { return each.peer == rank_; });

  std::vector<Extent> overwritten;
  for (const Transfer& each : transfers_) {
    if (!each.is_sent) overwritten.emplace_back(each.buffer);
  }
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (size_t i = 0; i < sent.size(); ++i) {
    if (Extent(sent[i]).begin == Extent(received[i]).begin) continue;
    overwritten.emplace_back(received[i]);
    copies.emplace_back(received[i].view(at::kByte), sent[i].view(at::kByte));
  }
  const auto keep_intact = [&](Tensor& source) {
    const Extent read(source);
    const auto meets = [&](const Extent& written) { return written.meets(read); };
    if (std::ranges::any_of(overwritten, meets)) source = source.clone();
  };
  for (Transfer& each : transfers_) {
    if (each.is_sent) keep_intact(each.buffer);
  }
  for (auto& [destination, source] : copies) keep_intact(source);
  for (const auto& [destination, source] : copies) destination.copy_(source);
}

void Plan::seal() {
  deliver_own_transfers();
  abilities_ = nullptr;
}

void Plan::finish() {
  for (; !on_arrival_.empty(); on_arrival_.pop_back()) on_arrival_.back()();
}

}  // namespace dipu::backend::distributed
