"""Programs with data-dependent control flow, put through every part of the public interface."""
