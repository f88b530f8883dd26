"""Methods that propose values. One may be slow or wrong, but none is trusted."""
