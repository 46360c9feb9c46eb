import ditorch

# isort: split
import torch

import op_tools  # noqa: F401

x = torch.ones(4, 4, device="cuda", requires_grad=True)
loader = torch.utils.data.DataLoader(torch.ones(8, 4), batch_size=4, num_workers=1)
for batch in loader:
    (batch.cuda() @ x).sum().backward()
print(ditorch.adapter.arch, ditorch.adapter.framework.__name__)
