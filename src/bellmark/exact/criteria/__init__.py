"""One file for each criterion. Only this layer sees both the solvers and the proof."""
