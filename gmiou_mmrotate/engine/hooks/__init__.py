"""The hooks that `GMIoURunner` adds to a run."""
