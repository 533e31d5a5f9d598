from kernel_fixtures import eager_threads, kernels, target, targets  # noqa: F401
