"""The steps that go below a finding: to its functions, kernels, requests and lines."""
