"""UMB, the unified Markov binary format of PRISM, Storm and Modest: a tar file of flat arrays."""
