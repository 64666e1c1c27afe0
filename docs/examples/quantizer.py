"""VectorQuantize, unedited: it fills its codebook by k-means on the first call, and later replaces dead codes."""

import copy

import torch
from vector_quantize_pytorch import VectorQuantize

import cfopt


def main() -> None:
    torch.manual_seed(0)
    original = VectorQuantize(4, 8, kmeans_init=True, decay=0.5, dead_code_threshold_ratio=0.2)
    model, data = copy.deepcopy(original), [torch.randn(2, 16, 4) / (1 + step) + step for step in range(6)]
    try:
        torch.export.export(copy.deepcopy(original), (data[0],))
    except RuntimeError as error:
        print("torch.export alone:", str(error).partition("\n")[0])

    compiled = cfopt.compile(model)
    for step, x in enumerate(data):
        torch.manual_seed(step)
        wanted = original(x)
        torch.manual_seed(step)
        torch.testing.assert_close(compiled(x), wanted)
        torch.testing.assert_close(model.state_dict(), original.state_dict())
    print(f"compiled: the same codes and codebook as the original for {len(data)} steps of training")

    exported = cfopt.export(model.eval(), (data[0],)).module()
    torch.testing.assert_close(exported(data[1]), original.eval()(data[1]))
    print("exported for inference: the same codes")


if __name__ == "__main__":
    main()
