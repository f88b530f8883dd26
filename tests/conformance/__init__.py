"""A differential test of the public interface against a reference implementation."""
