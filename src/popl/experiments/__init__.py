"""The papers' experiments, on the public interface."""
