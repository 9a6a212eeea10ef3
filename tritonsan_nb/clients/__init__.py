"""What watches the executor: the run-time checks, the profiler and the loop recorder."""
