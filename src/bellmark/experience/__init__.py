"""Sources of steps: the compiled sampler, Gymnasium environments and logs."""
