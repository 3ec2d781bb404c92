"""Items, versions, scopes, paths, errors and the Store protocol. No I/O."""
