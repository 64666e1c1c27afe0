"""PyTorch's quantizable LSTM, unedited. Its Python loop follows the length of the input."""

import warnings

import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.nn.quantizable import LSTM

import cfopt


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.quantize, self.lstm, self.dequantize = quantization.QuantStub(), nn.LSTM(3, 4), quantization.DeQuantStub()

    def forward(self, sequence: Tensor) -> Tensor:
        return self.dequantize(self.lstm(self.quantize(sequence))[0])


def main() -> None:
    torch.manual_seed(0)
    model, sequences = LSTM(3, 4, num_layers=2), [torch.randn(length, 2, 3) for length in (5, 2, 11)]
    any_length = {"x": {0: torch.export.Dim.DYNAMIC}}
    try:
        torch.export.export(model, (sequences[0],), dynamic_shapes=any_length)
    except (RuntimeError, ValueError) as error:
        print("torch.export alone:", str(error).partition("\n")[0])

    exported = cfopt.export(model, (sequences[0],), any_length).module()
    for sequence in sequences:
        torch.testing.assert_close(exported(sequence), model(sequence))
    print("float: one exported program takes every length")

    encoder = Encoder().eval()
    encoder.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Eager-mode quantization announces its deprecation.
        observed = quantization.prepare(encoder)
        observed(sequences[0])
        small = quantization.convert(observed)
    compiled = cfopt.compile(small)
    for sequence in sequences:
        assert torch.equal(compiled(sequence), small(sequence))
    print("quantized: compiled, it gives exactly the same results")


if __name__ == "__main__":
    main()
