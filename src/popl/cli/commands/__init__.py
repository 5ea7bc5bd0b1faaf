"""The commands of `popl`, grouped by job."""
