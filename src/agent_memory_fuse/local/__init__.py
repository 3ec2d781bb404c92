"""The SQLite service behind `mount --local` and `serve`."""
