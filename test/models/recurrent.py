"""A recurrent layer on the quantizable LSTM cell that stops at each sample's own length."""

import warnings

import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.nn.quantizable import LSTMCell

import cfopt


class Encoder(nn.Module):
    def __init__(self, features: int = 3, width: int = 5):
        super().__init__()
        self.width = width
        self.cell = LSTMCell(features, width)
        self.quantize, self.dequantize = quantization.QuantStub(), quantization.DeQuantStub()

    def forward(self, sequence: Tensor, length: Tensor) -> Tensor:
        """The outputs for a padded sequence, which are zero past its length."""
        steps = self.quantize(sequence[:, None])
        hidden = self.cell.initialize_hidden(1, steps.is_quantized)
        outputs = torch.zeros(sequence.size(0), self.width)
        for t in range(sequence.size(0)):
            if t >= length:
                break
            hidden = self.cell(steps[t], hidden)
            outputs[t] = self.dequantize(hidden[0])[0]
        return outputs


def quantized(model: Encoder, sequences: Tensor, lengths: Tensor) -> nn.Module:
    model.eval().qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Eager-mode quantization announces its deprecation.
        observed = quantization.prepare(model)
        for sample in zip(sequences, lengths, strict=True):
            observed(*sample)
        return quantization.convert(observed)


def main() -> None:
    torch.manual_seed(0)
    model, sequences, lengths = Encoder(), torch.randn(4, 7, 3), torch.tensor([7, 0, 3, 5])
    samples = list(zip(sequences, lengths, strict=True))
    try:
        torch.vmap(model)(sequences, lengths)
    except RuntimeError as error:
        print("torch.vmap alone:", str(error).partition("\n")[0])

    expected = torch.stack([model(*sample) for sample in samples])
    torch.testing.assert_close(torch.vmap(cfopt.lower(model, strict=True))(sequences, lengths), expected)
    print("float: the batch runs together, each sequence to its own length")

    small = quantized(model, sequences, lengths)
    lowered = cfopt.lower(small)
    for sample in samples:
        assert torch.equal(lowered(*sample), small(*sample))
    print("quantized: the lowered layer gives exactly the same results")


if __name__ == "__main__":
    main()
