"""Values checked against their types, and rendered again. Each is stored exactly or refused with a reason."""
