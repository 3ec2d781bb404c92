"""What any front end needs: options, connecting, and each operation beside its handler."""
