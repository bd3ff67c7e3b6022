"""From the frames that a format's reader finds to a checked `Dataset`."""
