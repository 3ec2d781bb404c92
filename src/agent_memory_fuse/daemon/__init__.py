"""The mount process: wiring, signals, draining and the control socket."""
