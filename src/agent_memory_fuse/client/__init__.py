"""The Store protocol over HTTP."""
