"""The rows on a torch device."""
