import multiprocessing


def work():
    torch.ones(2, device="cuda").neg()


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload([])
    child = multiprocessing.get_context("forkserver").Process(target=work)
    child.start()
    child.join()
else:
    import torch
