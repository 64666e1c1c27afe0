- id: cf-opt-lint
  name: cf-opt lint
  description: Finds what cannot be traced, batched or exported in TorchScript and .pt2 files. Needs cf-opt on PATH.
  entry: cf-opt lint --force-exclude
  language: system
  files: \.(pt|pt2|pth|jit|ptl|torchscript)$
  require_serial: true
