import threading

import torch

x = torch.ones(2, device="cuda")
worker = threading.Thread(target=lambda: x / 0)
worker.start()
worker.join()
print("finished")
