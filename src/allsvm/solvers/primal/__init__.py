"""The linear kernel, solved on w itself: by coordinate steps, then by Newton's method."""
