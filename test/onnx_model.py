"""Runs what cfopt.export_onnx writes."""

import torch


class OnnxModel:
    """Takes the tensor arguments, gives the list of results, and feeds the state from each call to the next."""

    def __init__(self, path):
        import onnxruntime  # After torch, which needs a newer C++ library than this would load.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)
        self.state_names = [each.name for each in self.session.get_overridable_initializers()]
        self.state = {}

    def __call__(self, *args):
        feed = {each.name: arg.numpy() for each, arg in zip(self.session.get_inputs(), args, strict=True)}
        outputs = self.session.run(None, feed | self.state)
        count = len(outputs) - len(self.state_names)
        self.state = dict(zip(self.state_names, outputs[count:], strict=True))
        return [torch.from_numpy(each) for each in outputs[:count]]
