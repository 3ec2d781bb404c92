"""An ordinary folder, kept in step with a scope: scan, reconcile, and apply with a last check."""
