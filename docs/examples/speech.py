"""A speech model's post-processing: each phoneme's features decide what happens to its pitch, energy and duration."""

import torch
from torch import Tensor

import cfopt


def postprocess(
    features: Tensor, pitch: Tensor, energy: Tensor, durations: Tensor, pause_scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """A row of `features` says whether the symbol is voiced, is a phoneme, is a word boundary, and is a pause."""
    pitch, energy, durations = pitch.clone(), energy.clone(), durations.clone()
    for i, symbol in enumerate(features):
        if symbol[0] == 0:
            pitch[i] = 0.0
        if symbol[1] == 0:
            energy[i] = 0.0
        if symbol[2] == 1:
            durations[i] = 0
        elif symbol[3] == 1 and pause_scale != 1.0:
            durations[i] = torch.round(durations[i].float() * pause_scale).long()
    return pitch, energy, durations


def utterances(count: int, length: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Not contiguous: a model's outputs are often transposed, or columns of one tensor."""
    features = torch.randint(0, 2, (count, 4, length)).transpose(1, 2)
    pitch, energy = torch.rand(count, length, 2).unbind(-1)
    return features, pitch, energy, torch.randint(1, 9, (count, 2 * length))[:, ::2]


def main() -> None:
    torch.manual_seed(0)
    batch, in_dims = utterances(5, 12), (0, 0, 0, 0, None)
    try:
        torch.vmap(postprocess, in_dims)(*batch, 1.5)
    except RuntimeError as error:
        print("torch.vmap alone:", str(error).partition("\n")[0])

    one_by_one = [postprocess(*sample, 1.5) for sample in zip(*batch, strict=True)]
    expected = tuple(torch.stack(column) for column in zip(*one_by_one, strict=True))
    lowered = cfopt.lower(postprocess, strict=True)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            torch.testing.assert_close(torch.vmap(lowered, in_dims)(*batch, 1.5), expected)
            torch.testing.assert_close(cfopt.vmap(postprocess, in_dims)(*batch, 1.5), expected)
    print("lowered, and on generated code: the same as one utterance at a time, under inference_mode too")


if __name__ == "__main__":
    main()
